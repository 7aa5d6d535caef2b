import gzip
import itertools
import json
import lzma
import random
import re
import shutil
from statistics import fmean

import pytest
from scipy.stats import ttest_ind, ttest_rel
from synthetic import first_solved, write_evaluation, write_experiment, write_run

from murphy.common.errors import InputError
from murphy.common.files import read_journal, write_json, write_jsonl
from murphy.reports.spending import read_training
from murphy.scripts.compare import main

STARCHAT, OPUS = "HuggingFaceH4--starchat2-15b-v0.1", "claude-3-opus-20240229"


@pytest.fixture
def compare(capsys):
    def run(*argv):
        main([*map(str, argv), "--json"])
        report = json.loads(capsys.readouterr().out, parse_constant=pytest.fail)
        return {**report, "by_name": {model["name"]: model for model in report["models"]}}

    return run


def write_seeds(folder, **solved):
    for method, scores in solved.items():
        for seed, score in enumerate(scores):
            seed = None if method == "Base" else seed
            write_evaluation(
                folder / f"{method}-{seed}", first_solved(score), method=method, train_seed=seed
            )
    return folder


def test_eval_arenas_published_values(compare, shared_data):
    path = shared_data / "eval-arena" / "humaneval+.jsonl.gz"
    report = compare(path)
    for other, wins, losses, p_value, error in [
        ("Qwen--Qwen1.5-72B-Chat", 30, 10, 0.00222143, 0.0373701),
        ("mistral-large-latest", 28, 14, 0.04355852, 0.0389504),
    ]:
        pair = next(pair for pair in report["pairs"] if {pair["a"], pair["b"]} == {STARCHAT, other})
        assert {pair["a"]: pair["a_wins"], pair["b"]: pair["b_wins"]} == {
            STARCHAT: wins,
            other: losses,
        }
        assert (pair["p_value"], pair["std_error"]) == pytest.approx((p_value, error), abs=5e-8)
    assert report["noise"]["smallest_significant_gap"] * 164 == pytest.approx(11)
    assert report["noise"]["largest_insignificant_gap"] * 164 == pytest.approx(16)
    assert report["solved_by_none"] == 7
    opus = report["by_name"][OPUS]
    assert (round(opus["pass1"], 6), round(opus["win_rate"], 4), round(opus["elo"], 2)) == (
        0.774390,
        0.8604,
        1309.06,
    )
    assert round(compare(path, "--ties", "half")["by_name"][OPUS]["elo"], 2) == 1074.68


def test_official_results_with_domains(compare, shared_data):
    report = compare(
        shared_data / "scored-samples",
        "--domains",
        shared_data / "bigcodebench" / "task2domain.json",
    )
    solved = {name: round(model["pass1"] * 1140) for name, model in report["by_name"].items()}
    assert solved == {"gemma-3-4b-it.complete": 432, "qwen2.5-coder-7b.instruct": 478}
    assert len(report["domains"]) == 7
    assert any("No protocol is recorded" in note for note in report["notes"])


def test_iterations_count_the_latest_attempt(compare, tmp_path):
    write_evaluation(
        tmp_path / "tuned",
        {"a": "01", "b": "10", "c": "001", "d": "1"},
        unusable={"b": "needs the net"},
    )
    write_evaluation(
        tmp_path / "zero", {"a": "000", "b": "000", "c": "01", "d": "000"}, method="Base"
    )
    report = compare(tmp_path)
    tuned = [at["models"][0] for at in report["iterations"]]
    assert report["baseline"] == "zero"
    assert [model["pass1"] for model in tuned] == [0.5, 0.5, 0.75]
    assert [model["hidden_pass1"] for model in tuned] == [0.5, 0.5, 0.75]
    assert [(model["delta"], model["gain"]) for model in tuned] == [
        (0.5, 0),
        (0.25, 0),
        (0.5, 0.25),
    ]
    assert [(model["repaired"], model["broken"]) for model in tuned] == [(0, 0), (1, 1), (2, 1)]
    assert report["models"][0]["failures"] == {"wrong_answer": 1}
    assert any("b (needs the net)" in note for note in report["notes"])
    early = compare(tmp_path, "--iteration", 2, "--baseline", "tuned", "--anchor", "Base")
    assert (early["by_name"]["zero"]["delta"], early["by_name"]["zero"]["elo"]) == (-0.25, 1000)


def test_repeats_are_tested_over_tasks_not_samples(compare, tmp_path):
    write_evaluation(
        tmp_path / "a", {"x": "1 1 1", "y": "1 1 1", "z": "1 0 0"}, protocol={"temperature": 1}
    )
    write_evaluation(
        tmp_path / "b", {"x": "0 0", "y": "0 0", "z": "0 0"}, protocol={"temperature": 1}
    )
    report = compare(tmp_path)
    assert (report["pairs"][0]["test"], report["pairs"][0]["p_value"]) == ("sign-flip", 0.25)
    assert (report["models"][0]["samples"], report["models"][0]["pass_at_k"]) == (9, {"3": 1})
    assert "within noise" in report["conclusion"]


@pytest.mark.parametrize(
    ("tasks", "changes", "named"),
    [
        (30, {}, "tasks differ"),
        (40, {"task_digest": "d2"}, "tests differ"),
        (40, {"task_digest": "p2", "tests_digest": "d2"}, "tests differ"),
        (40, {"protocol": {"feedback": "self"}}, "differs in feedback"),
        (40, {"protocol": {"thinking": True}}, "differs in thinking"),
        (40, {"protocol": {"max_completion_length": 99}}, "differs in max_completion_length"),
        (40, {"protocol": {"environment": "edit"}}, "differs in environment"),
        (40, {"protocol": {"tools": ("search s0123456",)}}, "differs in tools"),
        (40, {"protocol": {"max_tool_calls": 1}}, "differs in max_tool_calls"),
    ],
)
def test_differences_are_refused_unless_allowed(compare, tmp_path, tasks, changes, named):
    write_evaluation(tmp_path / "a", first_solved(9))
    write_evaluation(tmp_path / "b", first_solved(9, tasks), **changes)
    with pytest.raises(InputError, match=f"{named}.*--allow-differences"):
        compare(tmp_path)
    report = compare(tmp_path, "--allow-differences")
    assert report["tasks"] == tasks
    assert named in report["differences"][0]
    assert "differ in tasks or protocol" in report["conclusion"]


def test_prompts_are_compared_where_both_evaluations_record_them(compare, tmp_path):
    released = write_evaluation(tmp_path / "released", first_solved(9), task_digest="tests")
    first, second = (
        write_evaluation(tmp_path / name, first_solved(9), task_digest=name, tests_digest="tests")
        for name in ("first", "second")
    )
    assert compare(released, first)["differences"] == compare(released, second)["differences"] == []
    with pytest.raises(
        InputError, match=r"prompts or public tests differ.*first \(first\), second"
    ):
        compare(tmp_path)


def test_methods_are_judged_over_seeds(compare, tmp_path):
    report = compare(write_seeds(tmp_path, Base=[5], GRPO=[20, 24, 22], MURPHY=[25, 21, 23]))
    pairs = {(pair["a"], pair["b"]): pair for pair in report["method_pairs"]}
    assert [pair["significant"] for pair in pairs.values()] == [True, True, False]
    assert pairs["Base", "MURPHY"]["p_holm"] == pytest.approx(
        3 * pairs["Base", "MURPHY"]["p_value"]
    )
    assert [seed["pass1"] for seed in report["methods"][2]["seeds"]] == [25 / 40, 21 / 40, 23 / 40]
    assert "over GRPO is within noise" in report["conclusion"]
    assert "over Base is more than noise" in report["conclusion"]


def test_methods_are_also_tested_at_iter_1_without_their_controls(compare, tmp_path, capsys):
    first = {"M": [20, 24, 22], "N": [5, 7, 9]}
    for method, view in [("M", "dialogue"), ("N", "dialogue"), ("M", "blind")]:
        for seed, score in enumerate(first[method]):
            write_evaluation(
                tmp_path / f"{method}-{view}-{seed}",
                {task: "1" if one == "1" else "01" for task, one in first_solved(score).items()},
                protocol={"retry_view": view, "temperature": 1},
                method=method,
                train_seed=seed,
            )
    report = compare(tmp_path, "--allow-differences")
    (pair,) = report["first_method_pairs"]
    assert (pair["a"], pair["b"], pair["gap"]) == ("M", "N", pytest.approx(15 / 40))
    assert pair["p_holm"] == pytest.approx(ttest_ind(*first.values(), equal_var=False).pvalue)
    assert [one["gap"] for one in report["method_pairs"]] == [0, 0]
    assert compare(tmp_path, "--allow-differences", "--iteration", 1)["first_method_pairs"] == []
    main([str(tmp_path), "--allow-differences", "--markdown"])
    titles = re.findall(r"Method against method.*", capsys.readouterr().out)
    assert titles == ["Method against method at Iter-1", "Method against method at Iter-2"]


def test_a_methods_hidden_rate_is_its_seeds_mean_or_none(compare, tmp_path):
    def rewrite(folder, hidden_solved):
        episodes = list(read_journal(folder / "episodes.jsonl"))
        for episode in episodes:
            episode["attempts"][0]["hidden_solved"] = hidden_solved
        write_jsonl(folder / "episodes.jsonl", episodes)

    for name, seed in itertools.product("MN", (0, 1)):
        write_evaluation(tmp_path / f"{name}{seed}", first_solved(8), method=name, train_seed=seed)
    rewrite(tmp_path / "M1", True)
    rewrite(tmp_path / "N1", None)
    rates = [method["hidden_pass1"] for method in compare(tmp_path)["methods"]]
    assert rates == [pytest.approx((8 / 40 + 1) / 2), None]


def write_sampled(folder, method, scores, *, train_seeds=(None,) * 3, **protocol):
    for seed, (score, train_seed) in enumerate(zip(scores, train_seeds, strict=True)):
        write_evaluation(
            folder / f"{method}{seed}",
            {task: f"0{digit}" for task, digit in first_solved(score).items()},
            protocol={"temperature": 1} | protocol,
            method=method,
            model=f"org/model-{train_seed}",
            train_seed=train_seed,
            seed=seed,
        )


def test_an_untrained_model_that_sampled_with_several_seeds_has_their_spread(compare, tmp_path):
    write_sampled(tmp_path, "Base", [5, 9, 7])
    write_sampled(tmp_path, "M", [20, 28, 22], train_seeds=[1, 2, 3])
    write_sampled(tmp_path, "Base-blind", [6, 8, 4], retry_view="blind")
    report = compare(tmp_path, "--allow-differences")
    base = next(one for one in report["methods"] if one["name"] == "Base")
    seeds = [(one["sampling_seed"], 40 * one["pass1"]) for one in base["seeds"]]
    assert (base["trained"], seeds) == (False, [(0, 5), (1, 9), (2, 7)])
    welch = ttest_ind([5, 9, 7], [20, 28, 22], equal_var=False)
    assert report["method_pairs"][0]["p_value"] == pytest.approx(welch.pvalue)
    (control,) = report["controls"]
    assert (control["name"], control["rival"]) == ("Base", "Base-blind")
    assert control["gap"] == pytest.approx(1 / 40)


@pytest.mark.parametrize(("train_seed", "temperature"), [(1, 1), (None, 0)])
def test_another_sampling_seed_is_no_seed_of_a_trained_or_greedy_model(
    compare, tmp_path, train_seed, temperature
):
    write_sampled(tmp_path, "M", [5, 6, 7], train_seeds=[train_seed] * 3, temperature=temperature)
    assert compare(tmp_path)["repeated_seeds"] == ["M0", "M1"]


def test_the_headline_names_who_is_best_at_first_and_at_last(compare, tmp_path):
    for method, seed, at_once, repaired in [
        ("Base", None, 5, 0),
        *(("GRPO", seed, 14 + seed, 0) for seed in range(3)),
        *(("MURPHY", seed, 13 + seed, 20) for seed in range(3)),
        ("Warm-start", 0, 9, 0),  # its one seed must not turn the headline to single checkpoints
    ]:
        digits = ["1"] * at_once + ["01"] * repaired + ["00"] * (40 - at_once - repaired)
        outcomes = {f"t/{number}": text for number, text in enumerate(digits)}
        write_evaluation(tmp_path / f"{method}-{seed}", outcomes, method=method, train_seed=seed)
    report = compare(tmp_path)
    assert [
        (one["iteration"], one["name"], [(lead["rival"], lead["beyond"]) for lead in one["leads"]])
        for one in report["leaders"]
    ] == [
        (1, "GRPO", [("MURPHY", "nothing"), ("Base", "noise")]),
        (2, "MURPHY", [("GRPO", "noise"), ("Base", "noise")]),
    ]
    assert report["conclusion"].startswith("GRPO scores 37.5% on 40 tasks at Iter-1, the mean of 3")
    assert "MURPHY scores 85.0% on 40 tasks at Iter-2" in report["conclusion"]
    assert "over seeds, corrected p" in report["conclusion"]
    assert "over tasks, p" in report["conclusion"]


def test_a_gap_between_seeds_alone_is_called_that(compare, tmp_path):
    for method, solved in (("Base", "0 0 0 0"), ("GRPO", "1 1 1 1")):
        for seed in range(4):
            outcomes = {"moved": solved, **{f"t/{number}": "1 0 0 0" for number in range(9)}}
            labels = {"method": method, "train_seed": seed, "protocol": {"temperature": 1}}
            write_evaluation(tmp_path / f"{method}-{seed}", outcomes, **labels)
    report = compare(tmp_path)
    assert report["leaders"][0]["leads"][0]["beyond"] == "seeds"
    assert "but within the noise of the choice of tasks" in report["conclusion"]


def test_gained_and_lost_tasks_are_named_the_largest_change_first(compare, tmp_path):
    write_evaluation(tmp_path / "Base", {"a": "0", "b": "0", "c": "1", "d": "1"}, method="Base")
    for seed, a in enumerate("01"):
        outcomes = {"a": a, "b": "1", "c": "0", "d": "1"}
        write_evaluation(tmp_path / f"m{seed}", outcomes, method="GRPO", train_seed=seed)
    (changes,) = compare(tmp_path)["changes"]
    assert changes == {
        "name": "GRPO",
        "baseline": "Base",
        "gained": [
            {"task_id": "b", "before": 0, "after": 1},
            {"task_id": "a", "before": 0, "after": 0.5},
        ],
        "lost": [{"task_id": "c", "before": 1, "after": 0}],
    }


@pytest.mark.parametrize("suffix", ["", "-blind", " (blind)"])
def test_a_blind_control_is_tested_against_its_own_method(compare, tmp_path, suffix):
    for method, seed, solved in [("Base", None, 5), ("M", 0, 30), ("M", 1, 31), ("M", 2, 32)]:
        for view, count in (("blind", 39 if seed is None else solved - 20), ("dialogue", solved)):
            write_evaluation(
                tmp_path / f"{view}-{method}-{seed}",
                {task: f"0{digit}" for task, digit in first_solved(count).items()},
                protocol={"retry_view": view, "temperature": 1},
                method=method + suffix * (view == "blind"),
                train_seed=seed,
                weights=f"{method}{seed}",
            )
    report = compare(tmp_path, "--allow-differences")
    assert (report["baseline"], report["repeated_seeds"]) == ("dialogue-Base-None", [])
    assert (report["leaders"][1]["name"], len(report["method_pairs"])) == ("M", 3)
    assert [(one["rival"], one["gap"], one["beyond"]) for one in report["controls"]] == [
        (f"Base{suffix or ' (blind)'}", pytest.approx(-34 / 40), "tasks"),
        (f"M{suffix or ' (blind)'}", pytest.approx(0.5), "noise"),
    ]
    assert [one["tokens"] for one in report["series"]] == [[100, 200]] * 4
    assert "may explain" not in report["conclusion"]
    write_evaluation(tmp_path / "odd", first_solved(3), protocol={"thinking": True})
    assert "may explain" in compare(tmp_path, "--allow-differences")["conclusion"]


def test_a_control_is_paired_by_seed_and_changes_no_verdict_between_methods(compare, tmp_path):
    def write(method, view, scores):
        for seed, score in enumerate(scores):
            write_evaluation(
                tmp_path / view / f"{method}{seed}",
                {task: f"0{digit}" for task, digit in first_solved(score).items()},
                protocol={"retry_view": view, "temperature": 1},
                method=method,
                train_seed=seed,
            )

    write("M", "dialogue", [20, 28, 36])
    write("N", "dialogue", [5, 6, 7])
    write("M", "blind", [11, 18, 25])
    rivals, control = compare(tmp_path, "--allow-differences")["method_pairs"]
    assert [rivals] == compare(tmp_path / "dialogue")["method_pairs"]
    assert control["p_holm"] == pytest.approx(ttest_rel([20, 28, 36], [11, 18, 25]).pvalue)


def test_the_estimated_control_is_the_mean_over_all_orders_of_first_answers(compare, tmp_path):
    rng = random.Random(0)
    # "0" fails a hidden test and stops; "10" passes them all, but was retried.
    tasks = [rng.choices(["1", "0", "01", "000", "10"], k=4) for _ in range(30)]
    outcomes = {f"t/{number}": " ".join(repeats) for number, repeats in enumerate(tasks)}
    write_evaluation(tmp_path, outcomes, protocol={"temperature": 1})
    rows = read_journal(tmp_path / "episodes.jsonl")
    firsts = [row["attempts"][0] | {"ends": len(row["attempts"]) == 1} for row in rows]
    for row, first in zip(rows, firsts, strict=True):
        first["completion_tokens"] = row["attempts"][0]["completion_tokens"] = rng.randrange(1, 99)
    write_jsonl(tmp_path / "episodes.jsonl", rows)
    (series,) = compare(tmp_path)["series"]
    assert len(series["estimated_control"]) == 3
    for k, cost in enumerate(series["estimated_control"], 1):
        played = [
            order[: next((n for n, one in enumerate(order, 1) if one["ends"]), k)]
            for start in range(0, len(firsts), 4)
            for order in itertools.permutations(firsts[start : start + 4], k)
        ]
        assert cost["pass1"] == pytest.approx(fmean(one[-1]["status"] == "pass" for one in played))
        tokens = fmean(sum(first["completion_tokens"] for first in one) for one in played)
        assert cost["tokens"] == pytest.approx(tokens)


def test_evaluations_compare_alike_when_packed_and_without_their_texts(compare, tmp_path):
    whole = compare(write_experiment(tmp_path, seeds=2, tasks=10))
    for number, path in enumerate(sorted(tmp_path.rglob("episodes.jsonl"))):
        rows = read_journal(path)
        for holder in (*rows, *(attempt for row in rows for attempt in row["attempts"])):
            for key in ("prompt", "response", "code", "feedback", "reflection"):
                holder.pop(key, None)
        write_jsonl(path, rows)
        ending, packer = (".xz", lzma) if number % 2 else (".gz", gzip)
        path.with_name(path.name + ending).write_bytes(packer.compress(path.read_bytes()))
        path.unlink()
    assert compare(tmp_path) == whole
    assert [(one["name"], one["tasks"]) for one in whole["difficulties"]] == [
        ("easy", 7),
        ("hard", 3),
    ]


def test_one_seed_supports_no_claim_about_a_method(compare, tmp_path):
    report = compare(write_seeds(tmp_path, Base=[5], MURPHY=[35]))
    assert report["pairs"][0]["significant"]
    assert (report["method_pairs"][0]["p_value"], report["method_pairs"][0]["significant"]) == (
        None,
        False,
    )
    assert "only one seed" in report["conclusion"]


def test_a_copy_of_a_seed_is_not_another_seed(compare, tmp_path):
    write_seeds(tmp_path, Base=[5], MURPHY=[35])
    shutil.copytree(tmp_path / "MURPHY-0", tmp_path / "again")
    report = compare(tmp_path)
    assert report["repeated_seeds"] == ["MURPHY-0 (MURPHY-0)"]
    assert report["method_pairs"][0]["p_value"] is None


def test_experiment_states_what_was_spent(compare, tmp_path):
    report = compare(write_experiment(tmp_path, seeds=1, tasks=10))
    spent = report["by_name"]["MURPHY-MaRS-seed0"]["training"]
    assert [spent[f"{which}rollouts_per_prompt"] for which in ("min_", "", "max_")] == [8, 36, 72]
    assert (spent["rollouts"], spent["tokens_generated"], spent["tokens_trained"]) == (
        288,
        86400,
        57600,
    )
    assert spent["curves"]["eval/iter_1"][2] == {"step": 2, "tokens": 43200, "value": 0.1}
    assert report["licenses"] == {"org/model": "apache-2.0", "org/tasks": "cc-by-nc-4.0"}
    shutil.rmtree(tmp_path / "runs")
    assert any("was not found" in note for note in compare(tmp_path)["notes"])


@pytest.mark.parametrize(
    ("config", "counted", "used"),
    [
        ({}, {}, 288 / 8),
        ({"num_iterations": 2}, {}, 288 / 4),
        ({"num_iterations": 3}, {}, 288 / 4),
        ({"num_iterations": 2}, {1: 5, 3: 7}, 288 / 12),
        ({}, {3: 5, 4: 7}, 288 / 16),  # a run begun in format 1
    ],
)
def test_rollouts_a_prompt_count_the_trees_that_were_grown(tmp_path, config, counted, used):
    run = write_run(tmp_path, steps=4)
    manifest = json.loads(run.manifest.read_text())
    write_json(run.manifest, manifest | {"config": manifest["config"] | config})
    counts = [{"step": step, "prompts": count} for step, count in counted.items()]
    write_jsonl(run.metrics, run.read_metrics() + counts)
    assert read_training(run).rollouts_per_prompt == used


def test_a_runs_own_allocation_gives_its_budget(tmp_path, capsys):
    run = write_run(tmp_path)
    manifest = json.loads(run.manifest.read_text()) | {"rollouts_per_prompt": [10, 20]}
    manifest["config"]["allocation"] = "mine.py:BestFailure"
    write_json(run.manifest, manifest)
    write_evaluation(run.evaluation(4), first_solved(9))
    main([str(tmp_path), "--markdown"])
    assert "| mine.py:BestFailure: 10 to 20 |" in capsys.readouterr().out


def test_a_run_gives_its_last_finished_evaluation_and_alone_also_its_first(compare, tmp_path):
    run = write_run(tmp_path / "run")
    for step in (0, 1, 2, 4):
        write_evaluation(run.evaluation(step), first_solved(10 + step), name="tuned")
    (run.evaluation(4) / "episodes.jsonl").write_text("")
    alone = compare(run.path)["by_name"]
    assert {name: model["pass1"] for name, model in alone.items()} == {
        "tuned (step-000000)": 0.25,
        "tuned (step-000002)": 0.3,
    }
    assert alone["tuned (step-000002)"]["training"]["rollouts"] == 144
    other = write_evaluation(tmp_path / "other", first_solved(4))
    assert [model["pass1"] for model in compare(run.path, other)["models"]] == [0.3, 0.1]
    with pytest.raises(InputError, match=r"unfinished \(0 of 40.*murphy eval"):
        compare(run.evaluation(4))


def test_formats_mix(compare, tmp_path):
    rows = [{"task_id": 1, "status": "pass"}, {"task_id": 2, "status": "fail", "reason": "memory"}]
    write_jsonl(tmp_path / "scored" / "results.jsonl", rows)
    official = {
        "eval": {"1": [{"status": "pass"}, {"status": "timeout"}], "2": [{"status": "fail"}] * 2}
    }
    write_json(tmp_path / "scored" / "samples_eval_results.json", official)
    (tmp_path / "big_eval_results.json.gz").write_bytes(
        gzip.compress(json.dumps(official).encode())
    )
    (tmp_path / "arena.csv").write_text(
        "Model;Example ID;pass1\r\nm 1;1;TRUE\r\nm\xa01;2;0.5\r\n", encoding="utf-8-sig"
    )
    models = compare(
        tmp_path / "scored", tmp_path / "big_eval_results.json.gz", tmp_path / "arena.csv"
    )["by_name"]
    assert {name: model["pass1"] for name, model in models.items()} == {
        "scored": 0.5,
        "big": 0.25,
        "m 1": 0.75,
    }
    assert (models["scored"]["failures"], models["big"]["failures"]) == (
        {"memory": 1},
        {"fail": 2, "timeout": 1},
    )


ROW = '{"model": "m", "example_id": "a", "pass1": 1}\n'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "holds no results"),
        (ROW + ROW, "line 2: a second row for model 'm'"),
        (ROW + '{"model": "m", "example_id": "b", "pass1": 77}', "line 2: pass1 is 77"),
        (ROW + '{"model": "m", "example_id": "b", "pass1": NaN}', "line 2: pass1 is nan"),
        (ROW + '{"model": "m", "pass1": 1}', "line 2: example_id is missing"),
        (
            ROW + '{"model": "m", "example_id": "b", "pass1": 1, "benchmark_id": "x"}',
            "line 2: benchmark_id",
        ),
        (ROW + '{"model": "n", "example_id": "b", "pass1": 1}', "no task is in every input"),
        ('{"task_id": "a", "solution": "pass"}', "line 1: .*murphy score"),
        ('{"eval": {"a": [{"status": "maybe"}]}}', "task 'a', sample 1: status is 'maybe'"),
        ('{"eval": {"a": []}}', "task 'a': expected a list"),
    ],
)
def test_bad_files_name_the_place_and_cause(compare, tmp_path, text, message):
    (tmp_path / "bad.jsonl").write_text(text)
    with pytest.raises(InputError, match=message):
        compare(tmp_path / "bad.jsonl")


def test_bad_options_name_the_choices(compare, tmp_path):
    with pytest.raises(InputError, match="holds no evaluation"):
        compare(tmp_path)
    write_evaluation(tmp_path / "a", first_solved(3))
    with pytest.raises(InputError, match="choose from 'a'"):
        compare(tmp_path, "--baseline", "b")
    with pytest.raises(InputError, match="from 1 to 1"):
        compare(tmp_path, "--iteration", 2)
    write_evaluation(tmp_path / "sets" / "x", {"x": "1"}, tasks="humaneval")
    write_evaluation(tmp_path / "sets" / "y", {"y": "1"}, tasks="mbpp")
    with pytest.raises(InputError, match=r"several sets: humaneval \(x\), mbpp \(y\)"):
        compare(tmp_path / "sets")
    shutil.rmtree(tmp_path / "sets")
    (tmp_path / "paper.yaml").write_text("source: x\nfigures: {m: {Base: {1: 720}}}")
    with pytest.raises(InputError, match=r"paper\.yaml, at figures > m > Base > 1"):
        compare(tmp_path, "--published", tmp_path / "paper.yaml")
    (tmp_path / "paper.yaml").write_text("[" * 100_000)
    with pytest.raises(InputError, match=r"paper\.yaml, line 1: it is nested"):
        compare(tmp_path, "--published", tmp_path / "paper.yaml")
