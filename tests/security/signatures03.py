"""Signs or verifies cards with the 0.3 Python SDK. Reads one JSON job, and prints one JSON result."""

import json
import sys

job = json.load(sys.stdin)
sys.path.append(job["packages"])  # For PyJWT, which the SDK needs only to sign and verify.

from a2a.types import AgentCard  # noqa: E402
from a2a.utils import signing  # noqa: E402


def holds(document):
    try:
        signing.create_signature_verifier(lambda *_: job["public"], ["ES256"])(AgentCard.model_validate(document))
    except signing.InvalidSignaturesError:
        return False
    return True


sign = signing.create_agent_card_signer(job["private"], {"alg": "ES256", "kid": "old", "typ": "JOSE"})
signed = sign(AgentCard.model_validate(job["sign"])).model_dump(mode="json", exclude_none=True)
print(json.dumps({"verdicts": [holds(document) for document in job["verify"]], "signed": signed}))
