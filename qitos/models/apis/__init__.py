"""One codec for each API: it encodes a request, joins a stream and decodes a reply."""

from qitos.core.model import Api
from qitos.models.apis import anthropic, chat, responses
from qitos.models.apis.codec import Codec

CODECS: dict[Api, Codec] = {
    "chat": Codec(chat.encode, chat.decode, chat.Chunks),
    "responses": Codec(responses.encode, responses.decode, responses.Events),
    "anthropic": Codec(anthropic.encode, anthropic.decode, anthropic.Events),
}
