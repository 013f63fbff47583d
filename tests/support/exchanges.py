"""What the store sends to the database."""

import contextlib
from unittest import mock

from attachsvc.service.store.sql import statements


@contextlib.contextmanager
def recorded_exchanges():
    """Yields a list that gains each exchange's statements. On PostgreSQL each is a round trip."""
    sent, exchange = [], statements.exchange

    def record(connection, bound):
        sent.append(bound)
        return exchange(connection, bound)

    with mock.patch.object(statements, "exchange", record):
        yield sent


def writes_in(exchanges):
    """The table and the values of each INSERT and UPDATE."""
    sent = (each for exchange in exchanges for each in exchange)
    return [(it.table.name, values) for it, values in sent if it.is_insert or it.is_update]
