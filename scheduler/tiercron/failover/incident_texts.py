"""What the owner is told about keys, pools, models and budgets."""

import re
from collections.abc import Mapping
from datetime import tzinfo
from shlex import quote

from tiercron.alerts.subjects import REFUSAL, Kind
from tiercron.config.provider import Provider
from tiercron.core.clock import wall
from tiercron.core.hashes import text_hash
from tiercron.core.messages import Hop
from tiercron.core.outcomes import Failure, Outcome
from tiercron.failover.keys import Key
from tiercron.failover.policy import POLICIES
from tiercron.store.incidents import IncidentEvent
from tiercron.store.keys import Cooldown
from tiercron.store.spending import BudgetRefusal


def coded(outcome: Outcome, status: int | None) -> str:
    """`quota 402`"""
    return f"{outcome} {status}" if status else outcome


def in_words(outcome: Outcome, status: int | None) -> str:
    """`out of quota (HTTP 402)`"""
    if outcome is Outcome.NETWORK and status:
        return "the reply broke off"
    return POLICIES[outcome].words + (f" (HTTP {status})" if status else "")


def fix_for(provider: Provider, outcome: Outcome, key: Key | None = None) -> str:
    name = quote(provider.name)
    add, reset = f"`tiercron auth add {name}`", f"`tiercron auth reset {name}`"
    match outcome:
        case Outcome.QUOTA:
            return f"top up the account and run {reset}"
        case Outcome.RATE_LIMIT:
            return f"add a key of another account with {add}, or spread the jobs with `jitter`"
        case Outcome.AUTH if key and key.oauth:
            return f"log in again with `tiercron auth login {name} --label {quote(key.label)}`"
        case Outcome.AUTH if key and key.borrowed:
            return f"renew the key in the program that keeps up `{key.label}`"
        case Outcome.AUTH if key and key.secret and not key.stored:
            return f"put a valid key in {key.label}"
        case Outcome.AUTH if key and key.stored:
            return f"replace it with `tiercron auth add {name} --label {quote(key.label)}`"
        case Outcome.NO_KEY if provider.oauth:
            return f"log in with `tiercron auth login {name}`"
        case Outcome.NO_KEY if provider.key_file or provider.key_command:
            return "mend the provider's `key_file` or `key_command`"
        case Outcome.NO_KEY if provider.key_env:
            return f"set {provider.key_env[0]} in .env, or run {add}"
        case Outcome.AUTH | Outcome.NO_KEY:
            return f"add a key with {add}"
        case Outcome.FORBIDDEN | Outcome.MODEL_MISSING:
            return "check the model's name and the key's access to it, then run `tiercron doctor`"
        case Outcome.NETWORK:
            return "check that the server is up and that `base_url` is right"
        case Outcome.SERVER | Outcome.OVERLOADED | Outcome.TIMEOUT:
            return "none is needed if the provider comes back; `tiercron doctor` tries it now"
    return "check the provider's `api` and `base_url`, and the model's name"


def _cause(cooldown: Cooldown, zone: tzinfo) -> str:
    return f"{in_words(cooldown.reason, cooldown.http_status)}, back {wall(cooldown.until, zone)}"


def key_subject(key: Key, model: str = "") -> str:
    return Kind.KEY.of(f"{key.provider}/{key.label}" + (f" for {model}" if model else ""))


def key_out(
    provider: Provider, key: Key, model: str, cooldown: Cooldown, zone: tzinfo
) -> IncidentEvent:
    title = f"key {key.label} of {provider.name} is {POLICIES[cooldown.reason].words}"
    body = f"{key.label}: {_cause(cooldown, zone)}\nFix: {fix_for(provider, cooldown.reason, key)}."
    return IncidentEvent(key_subject(key, model), title + (f" for {model}" if model else ""), body)


def no_key_left(
    provider: Provider, hop: Hop, cooling: Mapping[Key, Cooldown], whole: bool, zone: tzinfo
) -> IncidentEvent:
    """`whole` says that the keys are cooling for every model."""
    lines = [f"{key.label}: {_cause(cooldown, zone)}" for key, cooldown in cooling.items()]
    fixes = dict.fromkeys(fix_for(provider, c.reason, key) for key, c in cooling.items())
    body = "\n".join([*lines, *(f"Fix: {fix}." for fix in fixes)])
    if not any(POLICIES[cooldown.reason].temporary for cooldown in cooling.values()):
        return IncidentEvent(Kind.MODEL.of(hop), f"{hop} is unavailable", body)
    if "auth add" not in body:
        body += f"\nOr add a key with `tiercron auth add {quote(provider.name)}`."
    title = f"the {hop.provider} pool is exhausted" + ("" if whole else f" for {hop.model}")
    return IncidentEvent(Kind.POOL.of(hop.provider if whole else hop), title, body)


def model_out(provider: Provider, hop: Hop, outcome: Outcome, status: int | None) -> IncidentEvent:
    body = f"Cause: {in_words(outcome, status)}.\n"
    reached = outcome is Outcome.NETWORK and status
    body += f"Fix: {fix_for(provider, Outcome.SERVER if reached else outcome)}."
    return IncidentEvent(Kind.MODEL.of(hop), f"{hop} is unavailable", body)


def keyless(provider: Provider, fault: str) -> IncidentEvent:
    body = f"{fault}\nFix: {fix_for(provider, Outcome.NO_KEY)}.".lstrip()
    return IncidentEvent(Kind.NO_KEY.of(provider.name), f"{provider.name} has no key", body)


def refusal(hop: Hop, failure: Failure) -> str:
    """Equal for the requests that a provider refuses in the same words, whatever ids it adds."""
    words = re.sub(
        r"(?i:\bid\W+)\S+|\S*(?:\d|[a-z][A-Z]\w*[A-Z])\S*",
        "",
        failure.detail.replace(hop.model, ""),
    )
    return f"{REFUSAL}{hop.provider} {failure.status} {text_hash(words, 12)}"


def budget_sums(refusal: BudgetRefusal, usd: float) -> str:
    spent = f"${refusal.spent:.4g} of ${refusal.cap.usd:g} is spent"
    if refusal.assumed:
        spent += f" (${refusal.assumed:.4g} of it is assumed, for requests of unknown cost)"
    return f"{spent}, and a request may cost ${usd:.4g}"


def over_budget(refusal: BudgetRefusal, usd: float) -> IncidentEvent:
    cap = refusal.cap
    period = "daily" if cap.daily else "monthly"
    whose, file = (f"job {cap.job}", "its file") if cap.job else ("the home", "tiercron.yaml")
    body = (
        f"For {cap.period}, {budget_sums(refusal, usd)}. Such requests are not sent.\n"
        f"Fix: raise `budget.{period}_usd` in {file}, or lower `params.max_tokens`. "
        "Then `tiercron retry RUN` goes on with a run that it stopped. "
        "`tiercron usage` shows where the money went."
    )
    title = f"the {period} budget of {whose} is reached"
    return IncidentEvent(Kind.BUDGET.of(f"{cap.job}/{period}"), title, body)


def job_of_budget(name: str) -> str:
    """Whose budget an incident is about; empty for the home's."""
    return name.rpartition("/")[0]


def healed_by(hop: Hop, key: Key) -> tuple[str, ...]:
    """The incidents that end when this model answers with this key."""
    pools = Kind.POOL.of(hop.provider), Kind.POOL.of(hop)
    keys = key_subject(key), key_subject(key, hop.model)
    preflight = preflight_subject(hop, key), preflight_subject(hop, None)
    return *pools, *keys, *preflight, Kind.MODEL.of(hop), Kind.NO_KEY.of(hop.provider)


def preflight_subject(hop: Hop, key: Key | None) -> str:
    return Kind.PREFLIGHT.of(f"for {hop} with {key.label if key else 'no key'}")
