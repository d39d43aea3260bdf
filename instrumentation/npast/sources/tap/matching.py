"""Decide which task belongs to which answer. The engine does not know of requests.

The tap shows which request's thread tokenised each prompt, and that settles all but identical
prompts in flight together. For those, a task is ruled out by the order of events, the slot, the
count or the bytes of the response. A task is given away only when it is the last one left.
"""

from collections import defaultdict
from collections.abc import Iterable

from npast.sources.tap.claims import Claim
from npast.sources.tap.evidence import Agreement, Spellings, agreement, has_its_counts, spell_out
from npast.sources.tap.tasks import EngineTask


class Matcher:
    def __init__(self) -> None:
        self.free: dict[EngineTask, list[Claim]] = {}  # With the claims that have its prompt.
        self._contested: set[Claim] = set()
        self._unprovable: set[Claim] = set()
        self._spelled: dict[EngineTask, tuple[int, Spellings]] = {}
        # Routes on which some response was exactly this task's text.
        self._verbatim: defaultdict[EngineTask, set[str | None]] = defaultdict(set)

    def add(self, task: EngineTask, claims: Iterable[Claim]) -> None:
        """A request is tokenised before its task begins, so no claimant can come later."""
        seeking = [c for c in claims if c.task is None and not (c.recorded and c.has_a_task)]
        waiting = [claim for claim in seeking if claim.was_open_for(task)]
        own = [claim for claim in waiting if claim.has_prompt_of(task)]
        if not any(claim.prompt is not None for claim in own):
            own += [claim for claim in waiting if claim.request.assembled]
        self.free[task] = own or [claim for claim in waiting if claim.may_have_prompt_of(task)]
        if len(self.free[task]) > 1:
            self._contested.update(self.free[task])

    def give_up(self, task: EngineTask) -> None:
        """Nobody will learn whose it is, so what is left to its claimants proves nothing."""
        self._unprovable.update(self.free[task])
        self._discard(task)

    def _discard(self, task: EngineTask) -> None:
        del self.free[task]
        self._spelled.pop(task, None)
        self._verbatim.pop(task, None)

    def forget(self, claim: Claim) -> None:
        self._contested.discard(claim)
        self._unprovable.discard(claim)
        for claims in self.free.values():
            if claim in claims:
                claims.remove(claim)

    def match(self) -> None:
        """Set `task`, or else `candidates`, on every claim. Read the responses first, and then all
        frames: a token's frame precedes its chunk."""
        options: defaultdict[Claim, list[EngineTask]] = defaultdict(list)
        for task, claims in self.free.items():
            for claim in claims:
                options[claim].append(task)
        self._rule_out(options)
        while self._bind_certain(options):
            pass

    def _rule_out(self, options: dict[Claim, list[EngineTask]]) -> None:
        agreements: dict[Claim, dict[EngineTask, Agreement]] = {}
        for claim, tasks in options.items():
            # A lone request needs no evidence, and a parser may have changed its text at will.
            if claim in self._contested or len(tasks) > 1:
                agreements[claim] = {task: self._agreement(claim, task) for task in tasks}
            claim.candidates = tasks
        for claim, found in agreements.items():
            route = claim.answer.generation.route
            # The same tokens give the same response, so a task that was heard whole is not this.
            claim.candidates = [
                task
                for task, how in found.items()
                if how is not Agreement.NO
                and not (how is Agreement.POSSIBLE and self._differs_from_heard(claim, task, route))
            ]

    def _differs_from_heard(self, claim: Claim, task: EngineTask, route: str | None) -> bool:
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
            claim.candidates = [task for task in claim.candidates if task in self.free]
            # One whose response fits no task has one all the same.
            for task in claim.candidates or (options[claim] if claim.answer.begun else ()):
                rivals[task].add(claim)
        bound = False
        for claim in list(options):
            tasks = claim.candidates = [task for task in claim.candidates if task in self.free]
            if claim in self._unprovable:
                continue
            claim.has_a_task = bool(tasks) and (claim.answer.begun or _are_enough(tasks, rivals))
            if claim.has_a_task and len(tasks) == 1:
                claim.task, bound = tasks[0], True
                self._discard(tasks[0])
                self.forget(claim)
                del options[claim]
        return bound


def _are_enough(tasks: list[EngineTask], rivals: dict[EngineTask, set[Claim]]) -> bool:
    """Every task is somebody's, so with as many tasks as claimants, each claimant has one."""
    claimants: set[Claim] = set()
    for task in tasks:
        if len(rivals[task]) > len(tasks):
            return False
        claimants |= rivals[task]
    return len(claimants) <= len(tasks)
