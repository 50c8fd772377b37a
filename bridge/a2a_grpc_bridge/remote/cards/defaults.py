"""What a card says where 1.0 requires a value and its author gave none."""

from typing import Any

from a2a_grpc import types as t


def complete_card(card: t.AgentCard) -> list[str]:
    """Fills in required fields, and returns their names."""
    missing = _fill(card, name="Agent")
    missing += _fill(card, description=card.name, version="0")
    missing += _fill(card, default_input_modes=["*/*"], default_output_modes=["*/*"])
    only_skill = t.AgentSkill(id="default", name=card.name, description=card.description, tags=["default"])
    missing += _fill(card, skills=[only_skill])
    for index, skill in enumerate(card.skills):
        label = skill.name or skill.id or f"skill-{index}"
        names = _fill(skill, id=label, name=label, description=label, tags=[label])
        missing += [f"skills[{index}].{name}" for name in names]
    return missing


def _fill(owner: Any, **defaults: Any) -> list[str]:
    absent = {name: default for name, default in defaults.items() if not getattr(owner, name)}
    owner.MergeFrom(type(owner)(**absent))
    return [owner.DESCRIPTOR.fields_by_name[name].json_name for name in absent]
