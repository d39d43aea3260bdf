"""Decide which of the engine's tasks belongs to which answer. The engine knows no requests.

The tap shows which request's thread tokenised each prompt, and that settles all but identical
prompts in flight together. For those, a task is ruled out by the order of events, the slot, the
count or the bytes of the response. A task is given away only when it is the last one left.
"""

from collections import defaultdict

from npast.sources.tap.claims import Claim
from npast.sources.tap.evidence import Agreement, Spellings, agreement, has_its_counts, spell_out
from npast.sources.tap.prefills import Prefill
from npast.sources.tap.tasks import EngineTask, TaskTracker

_MAX_RECORDED = 1024


class Matcher:
    def __init__(self, tasks: TaskTracker) -> None:
        # In order of arrival. One that was recorded without a task stays for a while, since its
        # task may yet begin, and must then go to no other claim.
        self.claims: dict[Claim, None] = {}
        self._tasks = tasks
        # The tasks that have no owner yet, each with the claims that have its prompt.
        self._unowned: dict[EngineTask, list[Claim]] = {}
        self._unclaimed: list[EngineTask] = []
        self._guessed: set[EngineTask] = set()  # No claim was known to have their prompts.
        self._contested: set[Claim] = set()  # These have had a rival for some task.
        self._undecidable: set[Claim] = set()  # A task that was given up may have been theirs.
        self._spelled: dict[EngineTask, tuple[int, Spellings]] = {}  # With the token count.
        # The routes on which some response was exactly this task's text.
        self._verbatim: defaultdict[EngineTask, set[str | None]] = defaultdict(set)

    def add(self, task: EngineTask) -> None:
        """Note which claims a new task may belong to. No later request can have caused it."""
        seeking = [c for c in self.claims if c.task is None and not (c.recorded and c.has_a_task)]
        waiting = [claim for claim in seeking if claim.was_open_for(task)]
        claimants = [claim for claim in waiting if claim.has_prompt_of(task)]
        if not any(claim.prompt is not None for claim in claimants):
            claimants += [claim for claim in waiting if claim.request.assembled]
        if not claimants and (claimants := [c for c in waiting if c.may_have_prompt_of(task)]):
            self._guessed.add(task)
        if claimants:
            self._unowned[task] = claimants
        else:
            self._unclaimed.append(task)
        if len(claimants) > 1:
            self._contested.update(claimants)

    def take_unclaimed(self) -> list[EngineTask]:
        found = [task for task in self._unclaimed if task.tokens]
        self._unclaimed = [t for t in self._unclaimed if not t.tokens and self._tasks.is_open(t)]
        return found

    def match(self) -> None:
        """Set `task` or else `candidates`, and `prefill`, on every claim.

        Read the responses first and then all frames, since a token's frame precedes its chunk.
        """
        self._check_guesses()
        options: defaultdict[Claim, list[EngineTask]] = defaultdict(list)
        for task, claims in self._unowned.items():
            for claim in claims:
                options[claim].append(task)
        self._rule_out(options)
        while self._bind_certain(options):
            pass
        for prefill in self._tasks.prefills.open:
            _match_prefill(prefill, [claim for claim in self.claims if not claim.recorded])

    def clear_out(self, now_ns: int, idle: bool) -> None:
        """Forget the tasks and the recorded claims that can no longer be matched."""
        for task, claims in list(self._unowned.items()):
            if all(claim.recorded for claim in claims) and self._tasks.is_over(task, now_ns):
                self._undecidable.update(claims)
                self._discard(task)
                if not any(claim.has_a_task for claim in claims):
                    self._unclaimed.append(task)
        contending = {claim for claims in self._unowned.values() for claim in claims}
        recorded = [claim for claim in self.claims if claim.recorded]
        excess = sum(claim.task is None for claim in recorded) - _MAX_RECORDED
        for at, claim in enumerate(recorded):
            # An idle server has nothing left in its queue.
            finished = claim not in contending and (claim.released or claim.answer.begun or idle)
            if finished or claim.task or at < excess:
                del self.claims[claim]
                self._withdraw(claim)

    def _check_guesses(self) -> None:
        """A task can be of a request that went unrecorded, and begin while another is tokenised."""
        for task in list(self._guessed):
            claims = self._unowned[task]
            for claim in [claim for claim in claims if not claim.may_have_prompt_of(task)]:
                claims.remove(claim)
                claim.candidates, claim.has_a_task = [], False
                if not claims:
                    self._discard(task)
                    self._unclaimed.append(task)

    def _discard(self, task: EngineTask) -> None:
        self._guessed.discard(task)
        del self._unowned[task]
        self._spelled.pop(task, None)
        self._verbatim.pop(task, None)

    def _withdraw(self, claim: Claim) -> None:
        self._contested.discard(claim)
        self._undecidable.discard(claim)
        for claims in self._unowned.values():
            if claim in claims:
                claims.remove(claim)

    def _rule_out(self, options: dict[Claim, list[EngineTask]]) -> None:
        agreements: dict[Claim, dict[EngineTask, Agreement]] = {}
        for claim, tasks in options.items():
            # A lone request needs no evidence, which a chat parser may have changed anyway.
            if claim in self._contested or len(tasks) > 1:
                agreements[claim] = {task: self._agreement(claim, task) for task in tasks}
            claim.candidates = tasks
        for claim, found in agreements.items():
            route = claim.answer.generation.route
            # The same tokens give the same response, and another response was this task's text.
            claim.candidates = [
                task
                for task, how in found.items()
                if how is not Agreement.NO
                and not (
                    how is Agreement.POSSIBLE and self._is_another_response(claim, task, route)
                )
            ]

    def _is_another_response(self, claim: Claim, task: EngineTask, route: str | None) -> bool:
        answer = claim.answer
        return answer.final and not answer.withholds_text and route in self._verbatim.get(task, ())

    def _agreement(self, claim: Claim, task: EngineTask) -> Agreement:
        answer = claim.answer
        if not (claim.was_open_for(task) and has_its_counts(answer, task)):
            return Agreement.NO
        if not answer.begun or task.cut:
            return Agreement.POSSIBLE
        count = min(answer.count or len(task.tokens), len(task.tokens))
        if self._spelled.get(task, (None,))[0] != count:
            self._spelled[task] = count, spell_out(task.tokens[:count])
        found = agreement(answer, self._spelled[task][1])
        if found is Agreement.VERBATIM:
            self._verbatim[task].add(answer.generation.route)
        return found

    def _bind_certain(self, options: dict[Claim, list[EngineTask]]) -> bool:
        rivals: defaultdict[EngineTask, set[Claim]] = defaultdict(set)
        for claim in options:
            claim.candidates = [task for task in claim.candidates if task in self._unowned]
            # A response that fits no task still came from one of them.
            for task in claim.candidates or (options[claim] if claim.answer.begun else ()):
                rivals[task].add(claim)
        bound = False
        for claim in list(options):
            tasks = claim.candidates = [task for task in claim.candidates if task in self._unowned]
            if claim in self._undecidable:
                continue
            # Without its prompt, only a response shows that the engine has begun on it at all.
            is_due = claim.prompt or claim.request.ended_ns or any(map(claim.has_prompt_of, tasks))
            enough = bool(is_due) and _are_enough(tasks, rivals)
            claim.has_a_task = bool(tasks) and (claim.answer.begun or enough)
            if claim.has_a_task and len(tasks) == 1:
                claim.task, bound = tasks[0], True
                self._discard(tasks[0])
                self._withdraw(claim)
                del options[claim]
        return bound


def _are_enough(tasks: list[EngineTask], rivals: dict[EngineTask, set[Claim]]) -> bool:
    """Every task has an owner, so with as many tasks as claimants, each claimant has one."""
    claimants: set[Claim] = set()
    for task in tasks:
        if len(rivals[task]) > len(tasks):
            return False
        claimants |= rivals[task]
    return len(claimants) <= len(tasks)


def _match_prefill(prefill: Prefill, claims: list[Claim]) -> None:
    """Say whose prompt this is, if only one request can have sent its latest batch."""
    batch_ns = prefill.batches[-1][0]
    fitting = [
        claim
        for claim in claims
        if claim.request.sent_ns <= batch_ns
        and not (claim.task and claim.task.tokens)
        and prefill.fits(claim.prompt or b"")
    ]
    owners = [claim for claim in fitting if claim.prefill is prefill]
    if owners and (owners[0].request.ended_ns or batch_ns) >= batch_ns:
        return
    # A client that gave up may have sent the same prompt again, which takes the cache over.
    others = [c for c in fitting if c.prefill is None or not c.prefill.fits(c.prompt or b"")]
    others = [c for c in others if not c.request.ended_ns] or ([] if owners else others)
    if others or not owners:
        for claim in claims:
            claim.prefill = None if claim.prefill is prefill else claim.prefill
    if len({(claim.request, claim.prompt_index) for claim in others}) == 1:
        others[0].prefill = prefill  # Of a prompt's n answers, the first processes it.
