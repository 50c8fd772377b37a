"""The four push operations on one task."""

from a2a_grpc import types as t


class Push:
    def __init__(self, calls, task_id):
        self._service, self._call, self._id = calls.service, calls.call, task_id

    async def create(self, url, **fields):
        config = t.TaskPushNotificationConfig(task_id=self._id, url=url, **fields)
        return await self._service.create_task_push_notification_config(config, self._call())

    async def get(self, id):
        request = t.GetTaskPushNotificationConfigRequest(task_id=self._id, id=id)
        return await self._service.get_task_push_notification_config(request, self._call())

    async def list(self, **fields):
        request = t.ListTaskPushNotificationConfigsRequest(task_id=self._id, **fields)
        return await self._service.list_task_push_notification_configs(request, self._call())

    async def delete(self, id):
        request = t.DeleteTaskPushNotificationConfigRequest(task_id=self._id, id=id)
        return await self._service.delete_task_push_notification_config(request, self._call())
