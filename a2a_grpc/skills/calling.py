"""What a caller adds to a message to select a skill, or to answer a typed question."""

from a2a_grpc import types as t
from a2a_grpc.errors import InvalidParamsError
from a2a_grpc.skills.extensions import Answer, Schema, answer_in, answer_part, question_in, typed_skills


def label_input(request: t.SendMessageRequest, card: t.AgentCard, skill_id: str) -> None:
    """Gives the first data part the skill's media type. With no data part, the input is an empty object."""
    skills = {skill.id: skill for skill in typed_skills(card)}
    if skill_id not in skills:
        offered = f"it has {', '.join(skills)}" if skills else "its card has none"
        raise InvalidParamsError.at("skill", f"the agent has no typed skill {skill_id!r}; {offered}")
    skill = skills[skill_id]
    part = _data_for(skill.input_schema, request.message)
    if part is None:
        if request.message.parts and isinstance(skill.input_schema, dict) and skill.input_schema.get("required"):
            raise InvalidParamsError.at("message.parts", f"the skill {skill_id!r} takes its input as a data part")
        part = request.message.parts.add()
        part.data.struct_value.SetInParent()
    part.media_type = skill.input_type


def label_answer(message: t.Message, asked: t.Message) -> None:
    """Ties the one data part to the question, so that it cannot be taken for the answer to a later one."""
    question = question_in(asked.parts)
    if question is None:
        return
    part = _data_for(question.schema, message)
    answer = answer_in(message.parts)
    if part and answer and not answer.tagged:
        part.metadata.MergeFrom(answer_part(Answer(None, question.id)).metadata)


def _data_for(schema: Schema | None, message: t.Message) -> t.Part | None:
    """The first data part. A Python `str` is sent as text, so where a string is wanted, the first text becomes one."""
    for part in message.parts:
        if part.HasField("data"):
            return part
    if isinstance(schema, dict) and schema.get("type") == "string":
        for part in message.parts:
            if part.HasField("text"):
                part.data.string_value = part.text
                return part
    return None
