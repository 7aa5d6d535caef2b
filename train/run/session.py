"""Opens all that a run needs while it trains, in order: folder, scorer, tasks, sampler and log."""

import contextlib
import math
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any

from ...common.errors import InputError
from ...environments.trial import Grading
from ...evaluation.evaluate import all_shared
from ...evaluation.licenses import model_license
from ...evaluation.loop import Refiner
from ...evaluation.provenance import backbone_of, training_licenses
from ...evaluation.records import Manifest
from ...evaluation.usable import settle_judging, unusable_tasks
from ...rewards.scorer import BaseScorer
from ...rollout.attempt import Attempter
from ...rollout.conversation import Prompts
from ...rollout.growth import TreeBuilder
from ...rollout.model import Sampling
from ...rollout.rewarding import Penalties, Rewarder
from ...rollout.sampled_model import SampledModel
from ...rollout.samplers.base import Sampler
from ...rollout.samplers.transformers_sampler import TransformersSampler
from ...tasks.task import Task, digest_of, tests_digest_of
from ..algorithms.algorithm import Prompter
from ..algorithms.supervised import Supervised
from ..algorithms.task_sampler import ShuffledOrder
from ..engine.ranks import Ranks, main_rank_logger
from ..engine.weights import PolicyWeights
from .alerts import Alerts
from .checkpoints import read_pieces
from .evaluations import EvalSchedule, Evaluations
from .identity import is_released
from .metrics_log import MetricsLog
from .missing import MissingWatch
from .piece_calls import ExampleMaker
from .piece_hooks import PieceHooks
from .plan import Plan
from .rollouts import Rollouts
from .services import autocast_dtype, open_sampler, open_scorer
from .stopping import StopRequest
from .task_pool import TaskPool
from .tree_source import TreeSource

logger = main_rank_logger(__name__)

_NEW_PIECES = ("task_sampler", "allocation", "algorithm", "loss")  # unset in runs of release 0.1


@dataclass
class Session:
    """What is open while a run trains."""

    ranks: Ranks
    stop: StopRequest
    first_step: int
    source: TreeSource
    hooks: PieceHooks
    rollouts: Rollouts
    max_sampler_ratio: float | None  # None: the sampler needs no correction
    evaluations: Evaluations | None
    log: MetricsLog | None  # on the main rank

    def check_stop(self) -> None:
        """Raise `Stopped` on all ranks if a signal has reached any."""
        self.ranks.each(self.stop.check)

    def record(self, step: int, metrics: dict[str, float]) -> None:
        """Add a row to the run's log."""
        self.ranks.on_main(lambda: self.log and self.log.write(step, metrics))

    def evaluate_if_due(self, step: int, last: bool = False) -> dict[str, float]:
        """The figures, which are also recorded; empty if there was nothing to do."""
        metrics = self.evaluations.run_if_due(step, last) if self.evaluations else {}
        if metrics:
            self.record(step, metrics)
        return metrics


@contextlib.contextmanager
def open_session(
    plan: Plan,
    model: Callable[[], Any],
    sharded: bool,
    scorer: BaseScorer | None,
    sampler: Sampler | None,
    resume: str | bool | None,
) -> Iterator[Session | None]:
    """Yields None when the run is finished already. `model` gives the policy, unwrapped."""
    ranks, store = Ranks(), plan.store
    with contextlib.ExitStack() as stack:
        manifest = ranks.on_main(lambda: stack.enter_context(store.claim()))
        first_step = ranks.on_main(lambda: store.first_step(plan.args.max_steps, resume))
        if first_step is None:
            logger.warning(
                "This run finished at step %d, and is left as it is. "
                "A larger max_steps extends it.",
                manifest["step"],
            )
            yield None
            return
        if first_step:
            verb = "Extending the finished run" if manifest["finished"] else "Continuing"
            logger.info("%s from step %d", verb, first_step)
        opener = _Opener(plan, manifest, first_step, stack, ranks)
        yield opener.session(model, sharded, scorer, sampler)


class _Opener:
    """The steps of opening a session. What each opens is closed by the `stack`."""

    def __init__(
        self,
        plan: Plan,
        manifest: dict[str, Any],
        first_step: int,
        stack: contextlib.ExitStack,
        ranks: Ranks,
    ) -> None:
        self._plan, self._args, self._manifest = plan, plan.args, manifest
        self._first_step, self._stack, self._ranks = first_step, stack, ranks
        self._stop = StopRequest()
        self._max_staleness = plan.args.max_staleness or int(plan.args.vllm_sample_ahead)
        self._prompts = Prompts(templates=plan.templates, retry_view=plan.pieces.retry_view)
        self._prompter = Prompter(plan.chat_format, self._prompts, plan.args.max_completion_length)
        for algorithm in plan.pieces.algorithms:
            vars(algorithm)["prompter"] = self._prompter

    def session(
        self,
        model: Callable[[], Any],
        sharded: bool,
        scorer: BaseScorer | None,
        sampler: Sampler | None,
    ) -> Session:
        plan, args, ranks = self._plan, self._args, self._ranks
        self._stack.enter_context(self._stop.listening())
        hooks = PieceHooks(plan.pieces, ranks)
        scorer = self._scorer(scorer)
        pool = self._pool(scorer)
        sampler = self._sampler(sampler, model, sharded)
        rollouts = Rollouts(
            self._builder(sampler, scorer, pool),
            weights=lambda: PolicyWeights(
                model(), writes=ranks.is_main, autocast=autocast_dtype(args)
            ),
            time_limit=pool.time_limit,
            ranks=ranks,
            stop=self._stop,
            seed=args.seed,
            shows_progress=not args.disable_tqdm,
            runs_ahead=self._max_staleness > 0,
        )
        self._stack.callback(rollouts.close)
        evaluations = self._evaluations(scorer, rollouts, model()) if plan.eval_tasks else None
        source = self._source(pool, rollouts, hooks, model().get_input_embeddings().num_embeddings)
        allocation = plan.pieces.allocation
        facts = {
            "scorer": scorer.description,
            "fingerprint": scorer.fingerprint,
            **pool.facts(),
            "judgings": evaluations.manifest.judgings if evaluations else {},
            "rollouts_per_prompt": [int(allocation.first_answers), int(allocation.budget)],
            "templates": asdict(plan.templates),
        }
        ranks.on_main(lambda: plan.store.begin(self._first_step, **facts))
        # The transformers sampler computes as the policy does, so only staleness needs correcting.
        corrected = self._max_staleness > 0 or not isinstance(sampler, TransformersSampler)
        corrected = corrected and args.vllm_importance_sampling_correction
        return Session(
            ranks=ranks,
            stop=self._stop,
            first_step=self._first_step,
            source=source,
            hooks=hooks,
            rollouts=rollouts,
            max_sampler_ratio=args.vllm_importance_sampling_clip_max if corrected else None,
            evaluations=evaluations,
            log=self._log() if ranks.is_main else None,
        )

    def _scorer(self, given: BaseScorer | None) -> BaseScorer:
        plan, args = self._plan, self._args
        if given and args.judge not in ("auto", given.judge):
            raise InputError(f"judge is {args.judge}, but the given scorer's is {given.judge}")
        tasks = plan.train_tasks + plan.eval_tasks
        scorer = given or self._stack.enter_context(open_scorer(plan.service_options, tasks))
        logger.info("Scoring with %s", scorer.description)
        if len(set(self._ranks.gather(scorer.fingerprint))) > 1:
            raise InputError(
                "the ranks' reward servers differ in runtime or isolation; "
                "give all the same reward_urls"
            )
        return scorer

    def _pool(self, scorer: BaseScorer) -> TaskPool:
        plan, args = self._plan, self._args
        wanted = len(plan.train_tasks)
        if type(plan.pieces.task_sampler) is ShuffledOrder:  # it is known how far that will get
            wanted = math.ceil(args.max_steps / args.num_iterations) * args.prompts_per_step
        has_answers = not args.warm_start or "corrections" in args.warm_start
        pool = TaskPool(
            scorer,
            args,
            self._manifest,
            self._ranks,
            self._stop,
            tries_stubs=has_answers and args.reward != "fraction",
            needs_work=not args.warm_start,  # supervision does not learn from rewards
        )
        pool.fill(plan.train_tasks, wanted, args.seed, self._objection)
        if self._manifest.get("fingerprint", scorer.fingerprint) != scorer.fingerprint:
            earlier = self._manifest["scorer"]
            logger.info("The sandbox or the runtime has changed; it was %s", earlier)
            pool.require_libraries(earlier)
        if args.reward == "fraction" and not (self._first_step or args.warm_start):
            pool.warn_of_fraction()
        return pool

    def _objection(self, task: Task) -> str:
        if self._prompter.prompt_ids(task) is None:
            return "its prompt leaves less than max_completion_length of the context"
        algorithms = self._plan.pieces.algorithms
        if not any(not isinstance(one, Supervised) or one.can_teach(task) for one in algorithms):
            return "warm_start has no answer to it within max_completion_length"
        return ""

    def _sampler(self, sampler: Sampler | None, model: Callable[[], Any], sharded: bool) -> Sampler:
        plan, context = self._plan, self._plan.chat_format.context_length
        if sampler is None:
            from_files = plan.sampler_kind == "vLLM" and self._args.model_name_or_path
            path = plan.weights_path() if from_files else None
            sampler = open_sampler(
                self._args,
                model(),
                path,
                context,
                server_urls=plan.service_options.vllm_server_base_url,
                sharded=sharded,
                run_id=self._manifest["id"],
            )
            self._stack.callback(sampler.close)
            logger.info("Sampling with %s", plan.sampler_kind)
        if (sampler.max_length or math.inf) < context:
            raise InputError(
                f"the sampler takes {sampler.max_length} tokens; set max_context_length to that, "
                "or raise its limit"
            )
        return sampler

    def _builder(self, sampler: Sampler, scorer: BaseScorer, pool: TaskPool) -> TreeBuilder:
        plan, args, algorithms = self._plan, self._args, self._plan.pieces.algorithms
        rewarder = Rewarder(
            functions=plan.reward_functions,
            errors_are_missing=args.reward_errors == "missing",
            penalties=Penalties(
                max_tokens=args.max_completion_length,
                overlong_buffer=args.overlong_buffer,
                overlong_penalty=args.overlong_penalty,
                repeat_penalty=args.repeat_penalty,
            ),
        )
        sampling = Sampling(
            args.max_completion_length, args.temperature, response_prefix=plan.chat_format.prefix
        )
        return TreeBuilder(
            attempter=Attempter(SampledModel(sampler, plan.chat_format, sampling), self._prompts),
            grading=Grading(
                scorer=scorer,
                feedback_budget=args.feedback_budget,
                reward=args.reward,
                baselines=pool.baselines,
                fail_fast=args.fail_fast,
            ),
            allocation=plan.pieces.allocation,
            rewarder=rewarder,
            feedback=args.train_feedback,
            feedback_for_all=any(getattr(one, "reads_feedback", False) for one in algorithms),
        )

    def _source(
        self, pool: TaskPool, rollouts: Rollouts, hooks: PieceHooks, vocabulary_size: int
    ) -> TreeSource:
        args, pieces, ranks = self._args, self._plan.pieces, self._ranks
        source = TreeSource(
            sampler=pieces.task_sampler,
            tasks=tuple(pool.usable),
            rollouts=rollouts,
            maker=ExampleMaker(pieces.algorithms, pieces.loss, vocabulary_size, ranks),
            hooks=hooks,
            folder=self._plan.store.folder,
            ranks=ranks,
            prompts_per_step=args.prompts_per_step,
            seed=args.seed,
            last_step=args.max_steps,
            max_staleness=self._max_staleness,
            missing=MissingWatch(last_rollout=args.max_steps - args.num_iterations),
            # Release 0.1 saved no state: its place in the order followed from the step.
            proposed=self._first_step // args.num_iterations * args.prompts_per_step,
        )
        checkpoint = self._plan.store.folder.checkpoint(self._first_step)
        required = self._first_step > 0 and any(pieces.identity[name] for name in _NEW_PIECES)
        if saved := ranks.own(lambda: read_pieces(checkpoint, ranks, required)):
            source.load_state_dict(saved.source)
            ranks.own(lambda: hooks.restore(saved.pieces))
        return source

    def _evaluations(self, scorer: BaseScorer, rollouts: Rollouts, model: Any) -> Evaluations:
        plan, args, ranks = self._plan, self._args, self._ranks
        tasks, view = plan.eval_tasks, plan.pieces.eval_retry_view
        settings = args.eval_settings(plan.templates, view)
        stored = (
            all_shared(tasks) if is_released(self._manifest) else self._manifest.get("judgings")
        )
        judgings = ranks.on_main(lambda: settle_judging(scorer, tasks, stored or {}))
        settle_judging(scorer, tasks, judgings)  # the other ranks follow the first
        name = str(args.model_name_or_path)
        backbone = backbone_of(name)
        sampler, dtype = self._sampled_by(rollouts.sampler, model)

        def describe() -> Manifest:
            return Manifest(
                name="",
                model=name,
                tasks=args.eval_tasks or "given in code",
                task_ids=[task.task_id for task in tasks],
                task_digest=digest_of(tasks),
                protocol=settings,
                backbone=backbone,
                unusable=unusable_tasks(scorer, tasks, self._prompts.environment),
                licenses=model_license(backbone) | training_licenses(args.train_tasks),
                tests_digest=tests_digest_of(tasks),
                revision=args.model_revision,
                judge=scorer.judge,
                judgings=judgings,
                runtime=scorer.fingerprint,
                sampler=sampler,
                dtype=dtype,
            )

        policy = SampledModel(rollouts.sampler, plan.chat_format, settings.sampling)
        return Evaluations(
            manifest=ranks.on_main(describe),
            tasks=tasks,
            refiner=Refiner(
                Attempter(policy, replace(self._prompts, retry_view=view)), scorer, settings
            ),
            rollouts=rollouts,
            schedule=EvalSchedule(
                args.max_steps, plan.eval_steps, args.eval_delay, stride=args.num_iterations
            ),
            train_seed=args.seed,
            folder=plan.store.folder,
            ranks=ranks,
        )

    def _sampled_by(self, sampler: Sampler, model: Any) -> tuple[str | None, str | None]:
        """The sampler's kind and dtype, as an evaluation records them. None where not known."""
        dtype = str(autocast_dtype(self._args) or model.dtype).removeprefix("torch.")
        if isinstance(sampler, TransformersSampler):
            return "transformers", dtype
        kind = self._plan.sampler_kind
        return "vLLM" if kind.startswith("vLLM") else None, dtype if kind == "vLLM" else None

    def _log(self) -> MetricsLog:
        store = self._plan.store
        log = MetricsLog(store.folder, store.config, self._manifest["id"], Alerts(store))
        self._stack.push(lambda failure, *_: log.close(failed=failure is not None))
        return log
