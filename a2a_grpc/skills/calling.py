"""What a caller adds to a message to select a skill, or to answer a typed question."""

from a2a_grpc import types as t
from a2a_grpc.errors import InvalidParamsError
from a2a_grpc.skills.extensions import Answer, answer_in, answer_part, question_in, typed_skills


def label_input(request: t.SendMessageRequest, card: t.AgentCard, skill_id: str) -> None:
    """Gives the first data part the skill's media type. With no data part, the input is an empty object."""
    skills = {skill.id: skill for skill in typed_skills(card)}
    if skill_id not in skills:
        offered = f"it has {', '.join(skills)}" if skills else "its card has none"
        raise InvalidParamsError.at("skill", f"the agent has no typed skill {skill_id!r}; {offered}")
    skill = skills[skill_id]
    parts = request.message.parts
    part = next((part for part in parts if part.HasField("data")), None)
    if part is None:
        takes_text = isinstance(skill.input_schema, dict) and skill.input_schema.get("type") == "string"
        if takes_text and parts and parts[0].HasField("text"):
            part = parts[0]
            part.data.string_value = part.text
        else:
            part = parts.add()
            part.data.struct_value.SetInParent()
    part.media_type = skill.input_type


def label_answer(message: t.Message, asked: t.Message) -> None:
    """Ties the one data part to the question, so that it cannot be taken for the answer to a later one."""
    question = question_in(asked.parts)
    answer = answer_in(message.parts) if question else None
    if question and answer and not answer.tagged:
        part = next(part for part in message.parts if part.HasField("data"))
        part.metadata.MergeFrom(answer_part(Answer(None, question.id)).metadata)
