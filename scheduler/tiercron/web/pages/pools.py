"""The keys of each provider."""

from itertools import groupby

from starlette.requests import Request
from starlette.responses import Response

from tiercron.failover.overview import overview
from tiercron.store import keys
from tiercron.web.pages.context import Context


def show(context: Context, _: Request) -> Response:
    home, now = context.catalog.home, context.now()
    views = overview(home, context.read(keys.pool_state), now)
    pools = {name: list(its) for name, its in groupby(views, lambda view: view.provider)}
    return context.page("pools", pools=pools)
