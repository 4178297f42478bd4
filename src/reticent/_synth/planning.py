"""From a question to the plan that is charged. No row is read."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from fractions import Fraction

from reticent._accounting import Account
from reticent._errors import PolicyError
from reticent._policy import Policy
from reticent._synth.domains import Domain, attribute_of, domain_of
from reticent._synth.drawing import any_possible
from reticent._synth.memory import check_memory
from reticent._synth.question import Question, chosen_columns, chosen_focus, left_out_notes
from reticent._synth.rules import Rules, conditions_of
from reticent._synth.tree import Columns
from reticent._tables.plan.charges import charged
from reticent._tables.plan.frozen import Plan
from reticent._tables.plan.offers import make_offers
from reticent._tables.plan.planning import make_plans, noises_for
from reticent._tables.plan.request import Request
from reticent._tables.relation.expressions import TRUE
from reticent._tables.relation.query import Aggregate, Query
from reticent._tables.sql.catalog import Catalog
from reticent._tables.sql.parse import parse, quoted

# A limit is chosen as for a count in this many groups for each column. It was tuned on course
# ratings, a panel of women's jobs, and the weights of the ACS.
_GROUPS_A_COLUMN = 40
_MOST_EDGES = 64  # that rules give a column. Rules with more hold too, as each row is tested


@dataclass(frozen=True)
class Synthesis:
    plan: Plan
    domains: list[Domain]
    rules: Rules
    focus: list[Columns]
    notes: list[str]

    def edges(self, domain: Domain) -> list[int]:
        """The codes at which the policy has a bin start."""
        declared = (domain.place(edge) for edge in self.plan.policy.synth.bins.get(domain.name, ()))
        inside = (math.ceil(each) for each in declared if abs(each) < math.inf)
        ruled = set(self.rules.edges(domain))
        edges = {*inside, *(ruled if len(ruled) <= _MOST_EDGES else ())}
        return sorted(edge for edge in edges if domain.first < edge <= domain.last)


def plan_synthesis(
    policy: Policy, question: Question, request: Request, accounts: Mapping[str, Account]
) -> Synthesis:
    names = chosen_columns(question, policy, weighted=request.weighted)
    focus = chosen_focus(question, names)
    domains = [domain_of(name, policy.columns[name]) for name in names]
    check_memory(policy, domains, question.rows)
    rules = Rules(conditions_of(policy), domains)
    if not any_possible(rules, domains):
        raise PolicyError(
            "In [synth], `impossible` rules out every row, or nearly. Each condition must say what "
            "cannot occur, and not what must."
        )
    offers = make_offers(accounts, request, total=True)
    # One count would do best under Laplace noise, but many marginals need far less Gaussian.
    request = replace(request, noise=noises_for(request.noise, offers)[-1].name)
    query = replace(_counts(policy, request), where=rules.kept)
    (plan,) = make_plans(policy, [(query, Fraction(1))], request, accounts)
    exprs = dict(Catalog(policy, None, weighted=False).scan(policy.name).outputs)
    attributes = (attribute_of(d, policy.columns[d.name], exprs[d.name]) for d in domains)
    plan = replace(
        plan, attributes=tuple(attributes), noise_to_balance=_GROUPS_A_COLUMN * len(names)
    )
    notes = [*left_out_notes(question, policy, weighted=request.weighted)]
    return Synthesis(charged([plan], offers)[0], domains, rules, focus, notes)


def _counts(policy: Policy, request: Request) -> Query:
    """Of the rows as the marginals count them. If that is by weight, of the plain rows too."""
    sql = f"SELECT COUNT(*) FROM {quoted(policy.name)}"
    query = parse(sql, policy, weighted=request.weighted).query
    if query.aggregates[0].weight is None:
        return replace(query, labels=("the marginals",))
    aggregates = (*query.aggregates, Aggregate("count", TRUE))
    return replace(query, aggregates=aggregates, labels=("the marginals", "the number of rows"))
