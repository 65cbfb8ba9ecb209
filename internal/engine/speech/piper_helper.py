"""Speaks the text of each line of JSON with the Piper voice that the argument names."""

import base64
import json
import os
import sys

from piper import PiperVoice, SynthesisConfig


def main() -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever a library prints goes to the log
    voice = PiperVoice.load(sys.argv[1])
    print("{}", file=replies, flush=True)
    for line in sys.stdin:
        request = json.loads(line)
        how = SynthesisConfig(speaker_id=request["speaker"], length_scale=voice.config.length_scale / request["speed"])
        sound = b"".join(sentence.audio_int16_bytes for sentence in voice.synthesize(request["text"], how))
        print(json.dumps({"pcm": base64.b64encode(sound).decode()}), file=replies, flush=True)


if __name__ == "__main__":
    main()
