"""The actor that works out what waiting work can still call. It only reads."""

from orbit.actors.forecasts.messages import GetForecasts, ListWorkflowNeeds, Mark
from orbit.actors.forecasts.needs import WorkflowNeeds
from orbit.actors.forecasts.page import ForecastPage
from orbit.actors.namespace.context import NamespaceMember
from orbit_sdk.wire.forecasts import Forecast
from orbit_sdk.wire.queues import NeededHandler


class ForecastsActor(NamespaceMember):
    async def on_get_forecasts(self, message: GetForecasts) -> tuple[list[Forecast], Mark | None]:
        page = ForecastPage(self.context, message)
        return page.items, await getattr(page, message.subject)(message.after)

    async def on_list_workflow_needs(self, message: ListWorkflowNeeds) -> list[NeededHandler]:
        return await WorkflowNeeds(self.context).among(message.wanted.has)
