"""Decide which run belongs to which answer. The engine does not know of requests.

The tap shows which request's thread tokenised each prompt, and that settles all but identical
prompts in flight together. For those, a run is ruled out by the order of events, the slot, the
count or the bytes of the response. A run is given away only when it is the last one left.
"""

from collections import defaultdict
from collections.abc import Iterable

from npast.sources.tap.claims import Claim
from npast.sources.tap.evidence import Agreement, Spellings, agreement, has_its_counts, spell_out
from npast.sources.tap.runs import Run


class Matcher:
    def __init__(self) -> None:
        self.free: dict[Run, list[Claim]] = {}  # With the claims that have its prompt.
        self._contested: set[Claim] = set()
        self._unprovable: set[Claim] = set()
        self._spelled: dict[Run, tuple[int, Spellings]] = {}
        # Routes on which some response was exactly this run's text.
        self._verbatim: defaultdict[Run, set[str | None]] = defaultdict(set)

    def add(self, run: Run, claims: Iterable[Claim]) -> None:
        """A request is tokenised before its run begins, so no claimant can come later."""
        seeking = [c for c in claims if c.run is None and not (c.recorded and c.has_a_run)]
        waiting = [claim for claim in seeking if claim.was_open_for(run)]
        own = [claim for claim in waiting if claim.has_prompt_of(run)]
        if not any(claim.prompt is not None for claim in own):
            own += [claim for claim in waiting if claim.connection.assembled]
        self.free[run] = own or [claim for claim in waiting if claim.may_have_prompt_of(run)]
        if len(self.free[run]) > 1:
            self._contested.update(self.free[run])

    def give_up(self, run: Run) -> None:
        """Nobody will learn whose it is, so what is left to its claimants proves nothing."""
        self._unprovable.update(self.free[run])
        self._discard(run)

    def _discard(self, run: Run) -> None:
        del self.free[run]
        self._spelled.pop(run, None)
        self._verbatim.pop(run, None)

    def forget(self, claim: Claim) -> None:
        self._contested.discard(claim)
        self._unprovable.discard(claim)
        for claims in self.free.values():
            if claim in claims:
                claims.remove(claim)

    def match(self) -> None:
        """Set `run`, or else `candidates`, on every claim. Read the responses first, and then all
        frames: a token's frame precedes its chunk."""
        options: defaultdict[Claim, list[Run]] = defaultdict(list)
        for run, claims in self.free.items():
            for claim in claims:
                options[claim].append(run)
        self._rule_out(options)
        while self._bind_certain(options):
            pass

    def _rule_out(self, options: dict[Claim, list[Run]]) -> None:
        agreements: dict[Claim, dict[Run, Agreement]] = {}
        for claim, runs in options.items():
            # A lone request needs no evidence, and a parser may have changed its text at will.
            if claim in self._contested or len(runs) > 1:
                agreements[claim] = {run: self._agreement(claim, run) for run in runs}
            claim.candidates = runs
        for claim, found in agreements.items():
            route = claim.answer.generation.route
            # The same tokens give the same response, so a run that was heard whole is not this.
            claim.candidates = [
                run
                for run, how in found.items()
                if how is not Agreement.NO
                and not (how is Agreement.POSSIBLE and self._differs_from_heard(claim, run, route))
            ]

    def _differs_from_heard(self, claim: Claim, run: Run, route: str | None) -> bool:
        answer = claim.answer
        return answer.final and not answer.withholds_text and route in self._verbatim.get(run, ())

    def _agreement(self, claim: Claim, run: Run) -> Agreement:
        answer = claim.answer
        if not (claim.was_open_for(run) and has_its_counts(answer, run)):
            return Agreement.NO
        if not answer.begun or run.cut:
            return Agreement.POSSIBLE
        count = min(answer.count or len(run.tokens), len(run.tokens))
        if self._spelled.get(run, (None,))[0] != count:
            self._spelled[run] = count, spell_out(run.tokens[:count])
        found = agreement(answer, self._spelled[run][1])
        if found is Agreement.VERBATIM:
            self._verbatim[run].add(answer.generation.route)
        return found

    def _bind_certain(self, options: dict[Claim, list[Run]]) -> bool:
        rivals: defaultdict[Run, set[Claim]] = defaultdict(set)
        for claim in options:
            claim.candidates = [run for run in claim.candidates if run in self.free]
            # One whose response fits no run has one all the same.
            for run in claim.candidates or (options[claim] if claim.answer.begun else ()):
                rivals[run].add(claim)
        bound = False
        for claim in list(options):
            runs = claim.candidates = [run for run in claim.candidates if run in self.free]
            if claim in self._unprovable:
                continue
            claim.has_a_run = bool(runs) and (claim.answer.begun or _are_enough(runs, rivals))
            if claim.has_a_run and len(runs) == 1:
                claim.run, bound = runs[0], True
                self._discard(runs[0])
                self.forget(claim)
                del options[claim]
        return bound


def _are_enough(runs: list[Run], rivals: dict[Run, set[Claim]]) -> bool:
    """Every run is somebody's, so with as many runs as claimants, each claimant has one."""
    claimants: set[Claim] = set()
    for run in runs:
        if len(rivals[run]) > len(runs):
            return False
        claimants |= rivals[run]
    return len(claimants) <= len(runs)
