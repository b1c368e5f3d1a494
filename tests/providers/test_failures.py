"""Error replies over real HTTP. The cases follow providers' wordings and are model-labelled."""

# ruff: noqa: E501

import json

import pytest

from tests.providers.calls import FORMATS, KEY, ask
from tiercron.core.outcomes import Outcome
from tiercron.drill.simulator import Response

# fmt: off
CASES = [
    # outcome/scope, status, code, message
    ("quota/key", 402, "invalid_request_error", "Insufficient Balance"),
    ("quota/key", 400, "invalid_request_error", "You have reached your specified workspace API usage limits."),
    ("quota/key", 400, "billing_hard_limit_reached", "Billing hard limit has been reached"),
    ("quota/key", 429, "billing_not_active", "Your account is not active, please check your billing details."),
    ("quota/key", 429, "exceeded_current_quota_error", "Your account org-1 is suspended due to insufficient balance, please recharge your account"),
    ("quota/key", 429, "1113", "Insufficient balance or no resource package. Please recharge."),
    ("quota/key", 400, "Arrearage", "Access denied, please make sure your account is in good standing."),
    ("quota/key", 400, "budget_exceeded", "Budget has been exceeded! Current cost: 10.2, Max budget: 10.0"),
    ("quota/key", 429, None, "you've reached your hourly usage limit, please wait or upgrade to continue"),
    ("quota/key", 403, None, "Your newly created team doesn't have any credits or licenses yet."),
    ("quota/key", 403, "local:insufficient_quota", "user quota is not enough"),
    ("quota/key", 429, "RESOURCE_EXHAUSTED", "Your prepayment credits are depleted."),
    ("quota/key", 429, "RESOURCE_EXHAUSTED", "Your project has exceeded its monthly spending cap."),
    ("quota/key", 412, None, "Account acme is suspended, possibly due to reaching the monthly spending limit or failure to pay past invoices."),
    ("quota/key", 429, None, "You are using a Trial key, which is limited to 1000 API calls / month."),
    ("quota/key", 429, "rate_limit_error", "Monthly quota exceeded"),
    ("quota/key", 403, None, "Key limit exceeded. Manage it using https://example.org/keys"),
    ("quota/key", 402, None, "This request requires more credits, or fewer max_tokens. You requested up to 900 tokens, but can only afford 0."),
    ("quota/request", 402, None, "This request requires more credits, or fewer max_tokens. You requested up to 65536 tokens, but can only afford 9298."),
    ("quota/key_model", 429, "token_quota_exceeded", "Tokens per day limit exceeded - too many tokens processed."),
    ("quota/key_model", 429, "RateLimitReached", "Rate limit of 50 per 86400s exceeded for UserByModelByDay. Please wait 7012 seconds before retrying."),
    ("quota/key_model", 429, "RESOURCE_EXHAUSTED", "Quota exceeded for metric: generativelanguage.googleapis.com/generate_requests_per_model_per_day, limit: 250"),
    ("rate_limit/key_model", 429, "token_quota_exceeded", "Tokens per minute limit exceeded - too many tokens processed."),
    ("rate_limit/key_model", 429, "rate_limit_reached_error", "Your account request reached project TPM rate limit, current: 1410, limit: 100"),
    ("rate_limit/key_model", 429, "RESOURCE_EXHAUSTED", "Resource has been exhausted (e.g. check quota)."),
    ("rate_limit/key_model", 429, "RESOURCE_EXHAUSTED", "You exceeded your current quota, please check your plan and billing details."),
    ("rate_limit/key_model", 429, "rate_limit_error", "This request would exceed the rate limit for your organization of 30,000 input tokens per minute. Please reduce the prompt length."),
    ("rate_limit/key_model", 429, None, "Too many concurrent requests for this model"),
    ("rate_limit/key_model", 429, None, "API key rate limit exceeded"),
    ("rate_limit/key_model", 429, "rate_limit_exceeded", "Rate limit exceeded"),
    ("rate_limit/key_model", 429, None, "You hit the rate limit. Add a payment method to raise it."),
    ("rate_limit/key_model", 429, "ThrottlingException", "Too many tokens, please wait before trying again."),
    ("auth/key", 401, "authentication_error", "Authentication Fails, Your api key: ****abcd is invalid"),
    ("auth/key", 400, "INVALID_ARGUMENT", "API key expired. Please renew the API key."),
    ("auth/key", 403, "PERMISSION_DENIED", "Your API key was reported as leaked. Please use another API key."),
    ("auth/key", 400, "invalid_request_error", "This organization has been disabled."),
    ("auth/key", 401, "account_deactivated", "This account was deactivated for breaking our usage policies."),
    ("auth/key", 401, "401", "Access denied due to invalid subscription key or wrong API endpoint."),
    ("auth/key", 403, None, "The API key xai-...abcd is disabled and cannot be used to perform requests."),
    ("auth/key", 403, "PERMISSION_DENIED", "Method doesn't allow unregistered callers. Please use API Key or other form of API consumer identity to call this API."),
    ("forbidden/key_model", 403, "PERMISSION_DENIED", "The caller does not have permission"),
    ("forbidden/key_model", 400, "unsupported_value", "Your organization must be verified to stream this model."),
    ("forbidden/key_model", 400, "model_terms_required", "The model `x` requires terms acceptance."),
    ("forbidden/key_model", 401, None, "You have insufficient permissions for this operation. Missing scopes: model.request."),
    ("forbidden/key_model", 401, "key_model_access_denied", "key not allowed to access model. This key can only access models=['a']"),
    ("forbidden/key_model", 404, None, "No allowed providers are available for the selected model."),
    ("forbidden/provider", 400, "FAILED_PRECONDITION", "User location is not supported for the API use."),
    ("model_missing/key_model", 404, "not_found_error", "model: claude-2"),
    ("model_missing/provider", 404, "DeploymentNotFound", "The API deployment for this resource does not exist."),
    ("model_missing/key_model", 404, "NOT_FOUND", "models/gemini-1.5-pro is not found for API version v1main"),
    ("model_missing/key_model", 404, None, "The model grok-9 does not exist or your team t1 does not have access to it."),
    ("model_missing/key_model", 404, "model_not_found", "The model `omni-moderation-9` does not exist"),
    ("model_missing/provider", 400, "model_decommissioned", "The model `mixtral` has been decommissioned and is no longer supported."),
    ("model_missing/provider", 400, "invalid_request_error", "Model Not Exist"),
    ("model_missing/provider", 400, "invalid_model", "Invalid model: mistral-huge"),
    ("model_missing/provider", 404, None, "No endpoints found for acme/old."),
    ("context_too_long/request", 400, "INVALID_ARGUMENT", "The input token count (1196265) exceeds the maximum number of tokens allowed (1048575)."),
    ("context_too_long/request", 400, None, "This model's maximum prompt length is 131072 but the request contains 537812 tokens."),
    ("context_too_long/request", 400, None, "The number of tokens to keep from the initial prompt is greater than the context length"),
    ("context_too_long/request", 400, "invalid_request_error", "Please reduce the length of the messages or completion."),
    ("context_too_long/request", 400, None, "Input is too long for requested model."),
    ("context_too_long/request", 413, "request_too_large", "Request exceeds the maximum allowed number of bytes."),
    ("context_too_long/request", 400, None, "prompt token count of 140000 exceeds the limit of 128000"),
    ("bad_request/request", 400, "invalid_request_error", "max_completion_tokens must be less than or equal to 40960, the maximum value for max_completion_tokens is less than the context_window for this model"),
    ("bad_request/request", 400, "invalid_request_error", "Invalid max_tokens value, the valid range of max_tokens is [1, 8192]"),
    ("bad_request/request", 400, "invalid_request_error", "messages: text content blocks must be non-empty"),
    ("bad_request/request", 404, None, "No endpoints found that support image input"),
    ("bad_request/request", 400, "invalid_request_error", "Invalid schema for response_format 'r': In context=('properties', 'credit_limit'), 'required' is missing."),
    ("server/provider", 500, None, "Upstream error: this request was flagged by review."),
    ("quota/key", 429, None, "Minute limit: 0 / 9000 tokens. Daily limit: 51 / 50 tokens."),
    ("content_policy/request", 400, "invalid_prompt", "Invalid prompt: your prompt was flagged as potentially violating our usage policy."),
    ("content_policy/request", 400, "invalid_request_error", "Output blocked by content filtering policy"),
    ("content_policy/request", 403, None, "Content violates usage guidelines. Failed check: SAFETY_CHECK_TYPE_BIO"),
    ("content_policy/request", 400, "1301", "System detected potentially unsafe or sensitive content in input or generation."),
    ("overloaded/provider", 503, "UNAVAILABLE", "The model is overloaded. Please try again later."),
    ("overloaded/provider", 503, None, "server busy, please try again.  maximum pending requests exceeded"),
    ("overloaded/provider", 503, "unavailable_error", "Loading model"),
    ("overloaded/provider", 429, "queue_exceeded", "We're experiencing high traffic right now! Please try again soon."),
    ("overloaded/provider", 429, None, "Provider returned error"),
    ("server/provider", 402, None, "Provider returned error"),
    ("server/provider", 500, "api_error", "model requires more system memory (40 GiB) than is available (8 GiB)"),
    ("server/provider", 503, None, "upstream connect error or disconnect/reset before headers."),
    ("server/provider", 500, "server_error", "The server had an error while processing your request."),
    ("timeout/provider", 504, "DEADLINE_EXCEEDED", "Deadline expired before operation could complete."),
    ("timeout/provider", 408, None, "Request timed out"),
    ("overloaded/provider", 503, "Service Unavailable", "ResourceExhausted: All workers are busy, please retry later"),
    ("overloaded/provider", 503, None, "ResourceExhausted: Worker local total request limit reached (288/48)"),
    ("rate_limit/key_model", 429, None, "Too Many Requests"),
    ("rate_limit/key_model", 429, "rate_limit_error", "Rate limited"),
    ("rate_limit/key_model", 429, "rate_limit_error", "This request would exceed your account's rate limit. Please try again later."),
    ("rate_limit/key_model", 429, None, "timed out waiting for a concurrent request slot"),
    ("context_too_long/request", 429, "rate_limit_error", "Extra usage is required for long context requests."),
    ("auth/key", 401, None, "Unauthorized"),
    ("forbidden/key_model", 403, None, "403 Forbidden"),
    ("bad_request/request", 422, "bad_response_status_code", "(request id: 2024)"),
    ("bad_request/request", 400, "OperationNotSupported", "The chatCompletion operation does not work with the specified model, codex."),
    ("bad_request/request", 400, "BadRequest", "API version not supported"),
    ("model_missing/key_model", 404, "404", "Resource not found"),
    ("model_missing/provider", 400, "invalid_request_error", "No models loaded. Please load a model in the developer page."),
    ("server/provider", 400, None, 'Failed to load model "gpt-oss-20b". Error: Error loading model.'),
    ("server/provider", 400, None, "Model is unloaded."),
    ("quota/key", 403, "personal-team-blocked:spending-limit", "You have run out of credits"),
    ("quota/key", 429, "terminal_quota_exhausted", "Request refused"),
    ("quota/key", 429, "daily_cost_limit_exceeded", "Request refused"),
    ("quota/key", 429, "credits_exhausted", "Request refused"),
    ("quota/key", 429, None, "Weekly usage limit reached. Resets in 6hr 29min."),
    ("quota/key", 429, None, "you have used up your daily free allocation of 10,000 neurons"),
    ("forbidden/provider", 400, "FAILED_PRECONDITION", "The free tier is not available in your country."),
    ("forbidden/key_model", 400, None, "This credential is only authorized for use with one program."),
    ("forbidden/key_model", 429, "usage_not_included", "Upgrade your plan."),
    ("model_missing/key_model", 200, "not_found_error", "model: claude-2"),
    ("overloaded/provider", 503, None, "Slow Down"),
    ("quota/request", 402, None, "More credits needed: 9000 token capacity required, 700 available."),
    ("forbidden/provider", 403, "403", "This caller is outside the resource's virtual network."),
    ("forbidden/provider", 403, "403", "Stopped by a firewall rule."),
    ("forbidden/provider", 403, "forbidden", "Request not allowed"),
    ("model_missing/provider", 400, None, "That model name is not valid."),
    ("rate_limit/key", 429, None, "Rate limit exceeded for team: night-shift"),
    ("bad_request/request", 400, "unsupported_value", "You must be verified to generate summaries."),
    ("forbidden/key_model", 429, None, "This preview doesn't have a free quota."),
    ("quota/key_model", 429, "budget_exceeded", "No budget for model m is left."),
    ("quota/key_model", 429, None, "You have exhausted your capacity until tomorrow."),
    ("quota/key", 401, "auth_error", "ExceededBudget: team a"),
    ("overloaded/provider", 500, None, "runner busy"),
    ("overloaded/provider", 429, None, "No deployments available just now."),
    ("auth/key", 403, "permission_error", "That token has been revoked."),
    ("context_too_long/request", 400, None, "9000 tokens is over the maximum model length."),
    ("model_missing/key_model", 404, None, "The model m is no longer offered to new users."),
    ("model_missing/provider", 404, "NotFoundError", "The model `m` does not exist."),
    ("model_missing/provider", 410, None, "Gone"),
    ("forbidden/key", 403, "SERVICE_DISABLED", "Turn this API on for your project."),
    ("forbidden/key", 403, "API_KEY_SERVICE_BLOCKED", "The key may not call this API."),
    ("forbidden/provider", 403, None, "error code: 1010"),
    ("forbidden/provider", 403, None, "Provider returned error"),
    ("model_missing/provider", 400, None, "Model m is not in use."),
    ("model_missing/provider", 400, "unavailable_model", "Pick another."),
    ("context_too_long/request", 400, None, "max_tokens must be at least 1, got -40."),
    ("bad_request/request", 400, None, "max_tokens must be at least 1, got 0."),
    ("context_too_long/request", 400, None, "Your text (9000 tokens) is too long."),
    ("context_too_long/request", 400, None, "That is over the maximum sequence length."),
    ("quota/key", 400, "invalid_request_error", "Such calls are paid from your extra usage."),
    ("overloaded/provider", 503, None, "QueueFull"),
    ("server/provider", 500, "api_error", "error loading model: bad vocabulary"),
    ("model_missing/provider", 404, None, "This model's free period has ended."),
    ("context_too_long/request", 403, None, "Keep the input within the context length."),
    ("bad_request/request", 400, None, "metadata exceeds the key limit of 16"),
    ("bad_request/request", 400, None, "Bad value for max_tokens, limit: 0"),
    ("bad_request/request", 400, None, "A video may have one frame per second."),
    ("server/provider", 503, None, "Could not check your credit balance"),
    ("bad_request/request", 400, None, "The stop token is invalid."),
]
# fmt: on


def error(status, message, code=None, **more):
    return Response({"error": {"message": message, "code": code, **more}}, status)


async def test_the_body_decides_before_the_status(sim, call):
    wrong = []
    for meant, status, code, message in CASES:
        sim.raw(error(status, message, code), times=1)
        failure = await call()
        if (f"{failure.outcome}/{failure.scope}", failure.status) != (meant, status):
            wrong.append(f"{meant}, not {failure.outcome}/{failure.scope}: {message}")
    assert not wrong, "\n".join(wrong)


async def test_every_conformance_sample_gets_its_meaning_and_scope(sim, call, conformance):
    wrong = []
    for case in json.loads((conformance / "provider-errors.json").read_bytes()):
        sim.raw(Response(case["body"], case["status"], case["headers"]), times=1)
        failure = await call(api=case["api"])
        if (failure.outcome, failure.scope) != (case["meaning"], case["scope"]):
            wrong.append((case["id"], failure))
    assert not wrong


@pytest.mark.parametrize(("api", "stream"), FORMATS)
async def test_each_simulated_failure_is_read_as_itself(sim, call, api, stream):
    billed = {Outcome.TIMEOUT, Outcome.NETWORK, Outcome.MALFORMED, Outcome.TRUNCATED}
    for outcome in set(Outcome) - {
        Outcome.OK,
        Outcome.NO_KEY,
        Outcome.NO_FLEX,
        Outcome.INTERRUPTED,
    }:
        sim.fail(outcome, times=1)
        failure = await call(api=api, stream=stream)
        assert failure.outcome is outcome
        assert failure.billed == (outcome in billed | {Outcome.CONTENT_POLICY}), outcome
        assert failure.text == ("Simulated ans" if outcome is Outcome.TRUNCATED else "")


@pytest.mark.parametrize(
    "body",
    [
        {"error": "Insufficient credits"},
        {"detail": "Insufficient credits"},
        {"object": "error", "message": "Insufficient credits"},
        [{"error": {"message": "Insufficient credits"}}],
        {"errors": [{"message": "Insufficient credits"}]},
        {"error": {"message": json.dumps({"error": {"code": "insufficient_quota"}})}},
        {"error": {"metadata": {"raw": {"error": {"code": "insufficient_quota"}}}}},
        "Insufficient credits",
        'data: {"error": {"message": "Insufficient credits"}}\n\n',
    ],
)
@pytest.mark.parametrize("status", [200, 400])
async def test_any_envelope_is_opened(sim, call, body, status):
    sim.raw(Response(body, status))
    plain_text = status == 200 and body == "Insufficient credits"
    assert (await call()).outcome is (Outcome.MALFORMED if plain_text else Outcome.QUOTA)


@pytest.mark.parametrize(
    "body",
    [
        {"detail": [{"msg": "Field required", "input": "our credit balance is too low"}]},
        {"error": {"message": "Invalid value: 'our credit balance is too low'."}},
    ],
)
async def test_an_echo_of_the_prompt_benches_no_key(sim, call, body):
    sim.raw(Response(body, 400))
    failure = await call(ask("Explain why our credit balance is too low."))
    assert failure.outcome is Outcome.BAD_REQUEST
    assert "balance" not in failure.detail


@pytest.mark.parametrize(
    ("prompt", "message"),
    [
        ("Draft the letter to Dr Okonkwo on the merger", "Bad text: letter to Dr Okonkwo on the m"),
        ("Okonkwo\nmerger notes", "Cannot parse Okonkwo\\nmerger notes"),
        ("pay  Ade\nowe  Bisi\n" * 200, "Bad: pay  Ade\\nowe  Bisi\\npay  Ade\\nowe"),
        ("Ask Okonkwo about it", "Unexpected token 'Okonkwo'"),
        ("The account is 0123 4567 89, thanks", "Found 0123 4567 89 in input"),
    ],
    ids=lambda text: text[:12],
)
async def test_a_message_that_repeats_the_prompt_gives_way_to_its_code(sim, call, prompt, message):
    sim.raw(error(400, message, "bad_text"))
    assert (await call(ask(prompt))).detail == "bad_text"


async def test_the_detail_is_one_short_line_with_no_secret(sim, call):
    said = f"Bad {KEY}\n(sk-ab***yz) at https://u:pw@example.org/a?token=t0k \x1b[2J" + "x" * 900
    sim.raw(error(401, said))
    detail = (await call()).detail
    assert detail.startswith("Bad [redacted] [redacted] at https://example.org/a \\x1b[2Jxx")
    assert len(detail) <= 240


async def test_a_refusal_is_not_repeated(sim, call):
    message = {"content": None, "refusal": "I will not write to Okonkwo."}
    sim.raw(Response({"choices": [{"message": message, "finish_reason": "stop"}]}))
    failure = await call()
    assert failure.outcome is Outcome.CONTENT_POLICY
    assert "Okonkwo" not in failure.detail + failure.text
