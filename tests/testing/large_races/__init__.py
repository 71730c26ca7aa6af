"""Larger races among busy tasks, each modelled on a public bug report.

Each module has `broken`, which passes in the default order and can fail with `max_lag=8`, and
`mended`, which passes in every order.
"""

from . import (
    account_ledger,
    cache_client,
    host_connector,
    http2_streams,
    leader_election,
    namespace_registry,
    page_renderer,
    partition_consumer,
    pod_informer,
    query_pool,
    token_refresh,
    websocket_keepalive,
)

LARGE_RACES = [
    account_ledger,
    cache_client,
    host_connector,
    http2_streams,
    leader_election,
    namespace_registry,
    page_renderer,
    partition_consumer,
    pod_informer,
    query_pool,
    token_refresh,
    websocket_keepalive,
]
