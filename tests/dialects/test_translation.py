"""Down to an older generation and up again gives back the same, but for the losses in docs/generations.md."""

import orjson
import pytest
from a2a.compat.v0_3 import types as sdk
from hypothesis import given, settings
from hypothesis import strategies as st

from a2a_grpc import service as s
from a2a_grpc import types as t
from a2a_grpc.errors import InvalidParamsError
from a2a_grpc.transport import v03
from a2a_grpc.transport.client import GrpcClient
from a2a_grpc_bridge import codec
from a2a_grpc_bridge.dialects import JSONRPC
from a2a_grpc_bridge.dialects.cards_down import card_down
from a2a_grpc_bridge.dialects.cards_up import card_up
from a2a_grpc_bridge.dialects.replies import ReplyReader
from a2a_grpc_bridge.dialects.spellings import Spelling
from tests.support.strategies import messages, struct_of, value_of, within

OLDER = ["0.3", "0.2", "0.1", "base64", "raw"]
"""The last two are 0.3's protobuf, by how it holds files."""
PROTOBUF = OLDER[3:]
REQUIRED = {
    t.Message: {"message_id": "m", "role": t.ROLE_USER},
    t.Artifact: {"artifact_id": "a"},
    t.Task: {"id": "t"},
    t.TaskStatusUpdateEvent: {"task_id": "t"},
    t.TaskArtifactUpdateEvent: {"task_id": "t"},
    t.GetTaskPushNotificationConfigRequest: {"id": "p"},
    t.DeleteTaskPushNotificationConfigRequest: {"id": "p"},
    t.TaskPushNotificationConfig: {"id": "p", "url": "u"},
}
CHILDREN = {
    t.Task: "status",
    t.TaskStatusUpdateEvent: "status",
    t.TaskArtifactUpdateEvent: "artifact",
    t.SendMessageRequest: "message",
}
NEAREST_IN_01 = {t.TASK_STATE_REJECTED: t.TASK_STATE_FAILED, t.TASK_STATE_AUTH_REQUIRED: t.TASK_STATE_INPUT_REQUIRED}


def expressible(whole, older):
    """Gives a message what every valid one has, and takes away what the generation is known to lose."""
    for message in within(whole):
        if child := CHILDREN.get(type(message)):
            getattr(message, child).SetInParent()
        for name, value in REQUIRED.get(type(message), {}).items():
            setattr(message, name, getattr(message, name) or value)
        match message:
            case t.Part() | t.Message() if not message.metadata.fields and uses_a_convention(message, older):
                message.ClearField("metadata")
            case t.TaskStatus() if older == "0.1":
                message.state = NEAREST_IN_01.get(message.state, message.state)
            case t.SendMessageRequest():
                message.configuration.return_immediately &= older != "0.1"
                if message.configuration.HasField("task_push_notification_config"):
                    message.configuration.task_push_notification_config.task_id = ""  # It is the message's task.
            case t.ListTaskPushNotificationConfigsRequest() if older not in PROTOBUF:
                message.page_size, message.page_token = 0, ""
            case t.ListTaskPushNotificationConfigsResponse() if older not in PROTOBUF:
                message.next_page_token = ""
            case t.CancelTaskRequest() if older in PROTOBUF:
                message.ClearField("metadata")
        if hasattr(message, "tenant"):
            message.tenant = ""
        if getattr(message, "history_length", None) == 0:
            message.ClearField("history_length")
    return whole


def uses_a_convention(message, older):
    if isinstance(message, t.Message):
        return message.reference_task_ids and older in PROTOBUF
    kind = message.WhichOneof("content")
    wrapped = kind == "data" and not message.data.HasField("struct_value")
    return wrapped or (kind in ("text", "data") and (message.media_type or message.filename))


def over_the_wire(document):
    return codec.loads(orjson.dumps(document))


def through_protobuf(message, kind, file_bytes):
    old = kind.FromString(v03.translate(message, kind(), file_bytes).SerializeToString())
    return v03.translate(old, type(message)(), file_bytes)


def cases(wanted):
    return [
        pytest.param(older, operation, id=f"{older}-{operation}")
        for older in OLDER
        for operation in (v03.METHODS if older in PROTOBUF else JSONRPC[older].methods)
        if wanted(operation)
    ]


@pytest.mark.parametrize(("older", "operation"), cases(lambda op: op not in (s.STREAM, s.EXTENDED_CARD)))
@settings(max_examples=30)
@given(data=st.data())
@pytest.mark.slow
def test_a_request_round_trips(older, operation, data):
    request = expressible(data.draw(messages(operation.request)), older)
    if older in PROTOBUF:
        assert through_protobuf(request, v03.METHODS[operation][1], older) == request
        return
    if hasattr(request, "task_id"):
        request.task_id += "t"
    for part in request.message.parts if (older, operation) == ("0.1", s.SEND) else ():
        if part.WhichOneof("content") in ("raw", "url"):
            part.media_type += "/"  # A file that has none is given one.
    old = over_the_wire(JSONRPC[older](upstream=True).params_down(operation, codec.encode(request)))
    back = JSONRPC[older](upstream=False).params_up(operation, old)
    assert codec.decode(back, operation.request(), exact=True) == request


@pytest.mark.parametrize(
    ("older", "operation"), cases(lambda op: op in (s.SEND, s.STREAM, s.GET, s.GET_PUSH, s.LIST_PUSH))
)
@settings(max_examples=40)
@given(data=st.data())
@pytest.mark.slow
def test_a_reply_round_trips(older, operation, data):
    replies = messages(operation.response)
    if older == "0.1" and operation in (s.SEND, s.STREAM):
        # Its sends give only tasks, and its streams only updates.
        kinds = ["task"] if operation is s.SEND else ["status_update", "artifact_update"]
        kind = data.draw(st.sampled_from(kinds))
        replies = messages(type(getattr(operation.response(), kind))).map(lambda m: operation.response(**{kind: m}))
    reply = expressible(data.draw(replies), older)
    for task in (message for message in within(reply) if isinstance(message, t.Task)):
        for index, artifact in enumerate(task.artifacts):
            artifact.artifact_id += f"-{index}"
    if operation.streaming and reply.artifact_update.HasField("artifact"):
        reply.artifact_update.artifact.artifact_id += "-"  # One that has none is given one.
    if older in PROTOBUF:
        assert through_protobuf(reply, v03.METHODS[operation][2], older) == reply
        return
    server, body = JSONRPC[older](upstream=False), codec.encode(reply)
    (old,) = over_the_wire(server.events_down(body) if operation.streaming else [server.result_down(operation, body)])
    if older == "0.3":
        models = {s.SEND: sdk.SendMessageSuccessResponse, s.STREAM: sdk.SendStreamingMessageSuccessResponse}
        models |= {s.GET: sdk.GetTaskSuccessResponse, s.GET_PUSH: sdk.GetTaskPushNotificationConfigSuccessResponse}
        models.get(operation, sdk.ListTaskPushNotificationConfigSuccessResponse).model_validate({"result": old})
    reader = ReplyReader(Spelling.TAGGED, pytest.fail)
    assert (reader.event(old) if operation.streaming else reader.result(operation, old)) == reply


def valid_card(card):
    card.capabilities.SetInParent()
    card.supported_interfaces.add(url="https://example.com", protocol_binding="JSONRPC", protocol_version="0.3")
    return card


@settings(max_examples=60)
@given(messages(t.AgentCard).map(valid_card))
def test_the_card_that_serves_every_generation_loses_nothing(card):
    document = over_the_wire(card_down(codec.encode(card)))
    assert codec.decode(card_up(document), t.AgentCard(), exact=True) == card
    assert codec.decode(document, t.AgentCard(), exact=True) == card


@pytest.mark.parametrize("form", ["json", "protobuf"])
@settings(max_examples=60)
@given(card=messages(t.AgentCard))
def test_a_card_round_trips_through_the_fields_of_03_alone(form, card):
    for name in ("signatures", "supported_interfaces"):
        card.ClearField(name)
    valid_card(card).supported_interfaces.add(url="example.com:443", protocol_binding="GRPC", protocol_version="0.3")
    for scheme in card.security_schemes.values():
        if scheme.HasField("oauth2_security_scheme"):
            flows = scheme.oauth2_security_scheme.flows
            if flows.WhichOneof("flow") in (None, "device_code", "authorization_code"):
                flows.authorization_code.pkce_required = False
    # In 0.3 these are false or empty unless stated.
    for owner in (card, card.capabilities):
        for field, value in owner.ListFields():
            if value in (False, ""):
                owner.ClearField(field.name)
    if form == "protobuf":
        assert through_protobuf(card, v03.METHODS[s.EXTENDED_CARD][2], "base64") == card
        return
    old = over_the_wire(card_down(codec.encode(card)))
    for owner in (old, *old["skills"], old["capabilities"], *old.get("securitySchemes", {}).values()):
        for key in [key for key in owner if key.endswith(("SecurityScheme", "Requirements"))]:
            del owner[key]
    del old["supportedInterfaces"]
    old["capabilities"].pop("extendedAgentCard", None)
    assert codec.decode(card_up(old), t.AgentCard(), exact=True) == card


def test_a_scheme_is_read_in_the_form_that_the_javascript_sdk_serves():
    flows = {"flow": {"$case": "clientCredentials", "value": {"tokenUrl": "there"}}}
    served = {"securitySchemes": {"o": {"scheme": {"$case": "oauth2SecurityScheme", "value": {"flows": flows}}}}}
    scheme = codec.decode(card_up(served), t.AgentCard(), exact=True).security_schemes["o"]
    assert scheme.oauth2_security_scheme.flows.client_credentials.token_url == "there"


def test_an_interface_with_no_address_is_not_offered_to_older_clients():
    assert "url" not in card_down(codec.encode(t.AgentCard(supported_interfaces=[{"protocol_version": "0.3"}])))


def test_each_oauth_flow_of_an_old_scheme_becomes_a_scheme_that_meets_the_same_requirements():
    flows = {"clientCredentials": {"tokenUrl": "machine"}, "authorizationCode": {"tokenUrl": "person"}}
    old = {"securitySchemes": {"o": {"type": "oauth2", "flows": flows}}, "security": [{"o": ["read"], "key": []}]}
    card = codec.decode(card_up(old | {"skills": [{"security": [{"o": []}]}]}), t.AgentCard(), exact=True)
    found = {name: scheme.oauth2_security_scheme.flows for name, scheme in card.security_schemes.items()}
    assert found["o"].authorization_code.token_url == "person"
    assert found["o.clientCredentials"].client_credentials.token_url == "machine"
    needed = [{name: list(need.schemes[name].list) for name in need.schemes} for need in card.security_requirements]
    assert needed == [{"o": ["read"], "key": []}, {"o.clientCredentials": ["read"], "key": []}]
    assert [list(need.schemes) for need in card.skills[0].security_requirements] == [["o"], ["o.clientCredentials"]]


@pytest.mark.parametrize("older", OLDER)
@pytest.mark.parametrize(
    "part",
    [
        t.Part(raw=b"hi", metadata=struct_of({v03.FILENAME: "mine", v03.MEDIA_TYPE: "mine"})),
        t.Part(text="hi", metadata=struct_of({v03.FILENAME: 7, v03.WRAPPED_DATA: True})),
        t.Part(data=value_of({"value": 1, "more": 2}), metadata=struct_of({v03.WRAPPED_DATA: True})),
    ],
    ids=["file", "text", "data"],
)
def test_metadata_that_only_looks_like_a_convention_is_left_alone(older, part):
    if older in PROTOBUF:
        assert through_protobuf(part, v03.old.Part, older) == part
    else:
        dialect = JSONRPC[older](upstream=False)
        assert codec.decode(dialect.part_up(dialect.part_down(codec.encode(part))), t.Part(), exact=True) == part


def read_part(old):
    return ReplyReader(Spelling.TAGGED, pytest.fail).event({"kind": "message", "parts": [old]}).message.parts[0]


def test_a_parts_tag_says_which_of_its_members_is_the_content():
    old = {"kind": "data", "text": "", "data": {"a": 1}}
    assert JSONRPC["0.3"](upstream=False).part_up(old)["data"] == {"a": 1}
    assert read_part(old) == t.Part(data=value_of({"a": 1}))


def test_a_kind_of_part_that_an_agent_made_up_is_kept_whole_as_data():
    old = {"kind": "form", "fields": ["name"]}
    assert read_part(old) == t.Part(data=value_of(old))


def test_chunks_of_01_are_joined_by_their_index():
    reader = ReplyReader(Spelling.TAGGED, pytest.fail)

    def chunk(text, **fields):
        old = {"id": "t", "artifact": {"parts": [{"type": "text", "text": text}], **fields}}
        update = reader.event(old).artifact_update
        return update.artifact.artifact_id, update.append, update.last_chunk

    (one, *_), (two, *_) = chunk("a"), chunk("x", index=1)
    assert one != two
    assert chunk("b", append=True) == (one, True, False)
    assert chunk("y", index=1, append=True, lastChunk=True) == (two, True, True)


async def test_a_cancels_metadata_is_refused_where_03_grpc_has_no_place_for_it():
    client = GrpcClient("127.0.0.1:0", version="0.3")
    with pytest.raises(InvalidParamsError, match="metadata: cannot be passed"):
        await client.cancel_task(t.CancelTaskRequest(id="t", metadata={"why": "late"}), s.Call())
    await client.close()
