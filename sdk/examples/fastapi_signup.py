"""FastAPI with SQLAlchemy: a submit from an async route, the outbox in a session, and a session for each attempt.

With `orbit dev` running, and ORBIT_OUTBOX_URL naming a MySQL database:
  orbit outbox install,  orbit relay,  orbit worker fastapi_signup:tasks  and  uvicorn fastapi_signup:api
"""

import os
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from contextvars import ContextVar

from fastapi import FastAPI, HTTPException
from sqlalchemy import String, create_engine, func, make_url, select
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column, sessionmaker

from orbit_sdk import App, TaskContext

# The ping replaces a connection that was dropped while the process was idle.
engine = create_engine(make_url(os.environ["ORBIT_OUTBOX_URL"]).set(drivername="mysql+pymysql"), pool_pre_ping=True)
sessions = sessionmaker(engine)


class Base(DeclarativeBase):
    pass


class User(Base):
    __tablename__ = "users"

    email: Mapped[str] = mapped_column(String(200), primary_key=True)
    credit: Mapped[int] = mapped_column(default=0)


tasks = App(safety="IDEMPOTENT")
task_session: ContextVar[Session] = ContextVar("task_session")


@tasks.middleware
def in_transaction(task: TaskContext) -> Iterator[None]:
    """Commits when the handler returns, and rolls back when it raises."""
    with sessions.begin() as session:
        task_session.set(session)
        yield


@tasks.task
def grant_credit(email: str, *, cents: int) -> None:
    task_session.get().get_one(User, email).credit = cents


@tasks.task
def total_credit() -> int:
    return int(task_session.get().scalar(select(func.sum(User.credit))) or 0)


@asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncIterator[None]:
    Base.metadata.create_all(engine)
    yield
    engine.dispose()


api = FastAPI(lifespan=lifespan)


@api.post("/users", status_code=201)
def sign_up(email: str) -> None:
    """The user and the task are committed together, or neither is."""
    try:
        with sessions.begin() as session:
            session.add(User(email=email))
            grant_credit.submit_in(session.connection().connection.cursor(), email, cents=500)
    except IntegrityError:
        raise HTTPException(409, "That address has signed up already") from None


@api.get("/credit")
async def credit() -> int:
    task = await total_credit.submit_async()
    return await task.result(timeout=30)
