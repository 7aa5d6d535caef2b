import pytest
import yaml
from tiny_models import arguments, config

from murphy.common.errors import InputError
from murphy.scripts.main import main
from murphy.train.config.pieces import Pieces
from murphy.train.config.recipes import CONFIGS, parse_config, read_recipe, shipped_names
from murphy.train.experiments.experiment import EXPERIMENTS, Experiment
from murphy.train.run.plan import Plan


@pytest.mark.parametrize("name", shipped_names())
def test_every_recipe_resolves_and_evaluation_inherits(name):
    args = parse_config(["--config", name, "--dry_run", "--bf16", "false"])
    pieces = Pieces(args)
    budget = pieces.allocation.budget * getattr(pieces.task_sampler, "max_rounds", 1)
    assert "SmolLM2" in args.model_name_or_path or budget == 72
    assert (pieces.allocation.turns == 1) == name.startswith(("grpo", "dapo", "sdpo", "maxrl"))
    assert args.train_tasks.startswith("kodcode") == name.endswith("kodcode")
    assert (args.eval_settings().thinking, args.eval_settings().max_completion_length) == (
        args.thinking,
        args.max_completion_length,
    )


@pytest.mark.parametrize("form", ["{}.yaml", "configs/{}.yaml", f"{CONFIGS}/{{}}.yaml"])
def test_a_row_of_the_table_is_also_found_as_a_file_would_be(form, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = "grpo-qwen3-1.7b-1x24"
    assert read_recipe(form.format(name)) == read_recipe(name)
    (tmp_path / f"{name}.yaml").write_text("beta: 1")
    assert read_recipe(f"{name}.yaml") == {"beta": 1}


@pytest.mark.parametrize("words", [["8", "8"], ["[8,8]"], ["[8,", "8]"], ["8,8"]])
def test_the_command_line_overrides_recipes_in_order(tmp_path, words):
    (tmp_path / "mine.yaml").write_text("extends: grpo-olmo2-7b\nlearning_rate: 3e-6\nbeta: 0.1\n")
    args = parse_config(
        ["--config", str(tmp_path / "mine.yaml"), "--num_generations", *words, "--beta", "0"]
    )
    assert (args.num_generations, args.learning_rate, args.beta, args.max_context_length) == (
        [8, 8],
        3e-6,
        0,
        4096,
    )
    args = parse_config(
        ["--config", "murphy", "parts/thinking", "--use_vllm", "--eval_tasks", "none"]
    )
    assert (args.eval_settings().thinking, args.use_vllm, args.eval_tasks) == (True, True, None)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--learnig_rate 1", "unknown option learnig_rate; did you mean learning_rate"),
        ("--top_p 0.9", "top_p is not supported"),
        ("--num_generations 0", "num_generations"),
        ("--num_generations 99 99", "num_generations allows more"),
        ("--credit best", "credit"),
        ("--loss_type ppo", "loss_type"),
        ("--temperature 0", "temperature"),
        ("--beta nan", "beta"),
        ("--credit none --gamma 0.5", "gamma needs"),
        ("--num_generations 72 --pruning inter", "pruning"),
        ("--pruning intra --prune_keep 8", "prune_keep"),
        ("--lora_r 4", "lora_r needs `use_peft`"),
        ("--use_peft --lora_target_modules q_proj lm_head", "lm_head"),
        ("--gradient_accumulation_steps 4", "gradient_accumulation_steps is not supported"),
        ("--vllm_mode server", "vllm_server_base_url"),
        ("--use_vllm false --vllm_server_base_url http://127.0.0.1:1", "needs `use_vllm`"),
        ("--vllm_sample_ahead", "vllm_sample_ahead needs"),
        ("--reward_urls 127.0.0.1:1", "reward_urls"),
        ("--eval_repeats 3", "eval_repeats"),
        ("--eval_tasks starter", "45 of the eval_tasks are also in train_tasks"),
        ("--reward_funcs nowhere.py:f", "reward_funcs"),
        ("--reward_funcs signatures", "not of the form signature, file.py:name or module:name"),
    ],
)
def test_bad_options_fail_by_name_before_a_model_loads(tmp_path, capsys, line, message):
    base = [
        "train",
        "--model_name_or_path",
        "./absent",
        "--train_tasks",
        "starter:train",
        "--output_dir",
        str(tmp_path / "run"),
    ]
    assert main([*base, *line.split()]) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("betta: 1", "unknown option betta"),
        ("beta: lots", "beta"),
        ("thinking: maybe", "thinking"),
        ("beta: 1\nbeta: 2", "twice"),
        ("beta: [", "line 1"),
        ("extends: r.yaml", "extends itself"),
        ("- beta", "option: value"),
        ("max_steps: 1.5", "max_steps"),
    ],
)
def test_a_bad_recipe_gets_its_file_and_cause(tmp_path, text, message):
    (tmp_path / "r.yaml").write_text(text)
    with pytest.raises(InputError, match=rf"r\.yaml.*{message}"):
        parse_config(["--config", str(tmp_path / "r.yaml")])


@pytest.mark.parametrize(
    ("name", "hint"),
    [
        ("murphy-qwen3-4b-8x8", "did you mean murphy-qwen3-4b-8x80?"),
        ("Startr", "did you mean starter?"),
        ("thinking", "did you mean parts/thinking?"),
        ("zzz", "`murphy train --help` lists those"),
    ],
)
def test_a_misspelt_recipe_gets_the_nearest_name_alone(name, hint):
    with pytest.raises(InputError) as refusal:
        read_recipe(name)
    assert str(refusal.value).endswith(hint)
    assert len(str(refusal.value)) < 120


@pytest.mark.parametrize("more", [[], ["--gpus", "1x80", "--train_tasks", "null"]])
def test_a_dry_run_refuses_a_reward_function_of_the_wrong_shape(tiny, tmp_path, capsys, more):
    (tmp_path / "r.py").write_text("def score(text): return 1")
    words = arguments(tiny(), tmp_path / "run", reward_funcs=f"{tmp_path}/r.py:score")
    assert main(["train", *words, *more, "--dry_run"]) == 1
    assert "completions" in capsys.readouterr().err


def test_a_dry_run_prints_budgets_and_writes_nothing(tiny, tmp_path, capsys):
    words = arguments(tiny(), tmp_path / "run", eval_tasks="starter", allow_overlap=True)
    capsys.readouterr()  # saving the model imports DeepSpeed, which prints
    assert main(["train", *words, "--dry_run"]) == 0
    printed = yaml.safe_load(capsys.readouterr().out)
    assert (
        printed["options"]["num_generations"],
        printed["rollouts"]["a step"],
        printed["context"]["limit"],
    ) == (
        [3, 2],
        "6 to 18",
        1024,
    )
    assert printed["memory estimate, GiB"]["total on one device"] > 0
    assert list(printed.items())[-1] == ("verdict", "fits")
    assert not (tmp_path / "run").exists()


def test_the_shipped_experiments_have_equal_budgets(tmp_path):
    counts = {
        path.stem: len(Experiment.load(path.stem).jobs) for path in EXPERIMENTS.glob("*.yaml")
    }
    papers = dict.fromkeys(("paper", "paper-bigcodebench", "paper-latest"), 21)
    mbpp = {"mbpp": 12, "mbpp-qwen3": 12, "mbpp-replication": 8}
    assert counts == papers | mbpp | {"ablation": 16, "cpu": 5, "smollm2": 7}
    (tmp_path / "e.yaml").write_text(
        "extends: cpu\nmethods: {A: {num_generations: 8}, B: {num_generations: [8, 8]}}"
    )
    with pytest.raises(InputError, match="budgets differ"):
        Experiment.load(str(tmp_path / "e.yaml"))


def test_an_extended_experiment_finds_its_files_beside_itself(tmp_path):
    theirs = tmp_path / "theirs"
    theirs.mkdir()
    (theirs / "words.yaml").write_text("hint: 'Again. {{ feedback }}'")
    (theirs / "wide.yaml").write_text("num_generations: [5]")
    (theirs / "figures.yaml").write_text("figures: {}")
    (theirs / "e.yaml").write_text(
        "extends: cpu\ntrain: {extends: starter, templates: words.yaml}\n"
        "methods: {A: {extends: wide.yaml}}\npublished: figures.yaml"
    )
    (tmp_path / "mine.yaml").write_text("extends: theirs/e.yaml\nseeds: [4]")
    experiment = Experiment.load(str(tmp_path / "mine.yaml"))
    recipe = experiment.jobs[-1].recipe
    assert (recipe["templates"], recipe["num_generations"]) == (str(theirs / "words.yaml"), [5])
    assert experiment.published == theirs / "figures.yaml"


def test_no_password_of_a_server_is_kept_in_what_a_run_stores(tiny, tmp_path):
    url = "http://me:secret@127.0.0.1:1"
    plan = Plan(config(tiny(), tmp_path, vllm_server_base_url=url, reward_urls=[url]))
    assert plan.service_options.vllm_server_base_url == url
    assert "secret" not in f"{plan.store.config} {vars(plan.args)}"
