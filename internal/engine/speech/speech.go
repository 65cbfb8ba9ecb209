// Package speech is the worker of /v1/audio/speech, on Piper or espeak-ng.
package speech

import (
	"cmp"
	"context"
	"net/http"
	"strconv"
	"strings"
	"unicode/utf8"

	"drayman/internal/engine"
	"drayman/internal/engine/audio"
	"drayman/internal/engine/kit"
	"drayman/internal/text/language"
)

// OpenAI's limits, and the rate of its headerless format.
const (
	mostCharacters        = 4096
	leastSpeed, mostSpeed = 0.25, 4.0
	pcmRate               = 24000
)

type request struct {
	Input  string
	Voice  any // a name, or an object for a voice of OpenAI's own
	Speed  float64
	Format string `json:"response_format"`
	Stream string `json:"stream_format"`
	// Language is not OpenAI's. It ends up in lower case, and is empty if it is not known.
	Language string
}

func (r request) voice() string {
	name, _ := r.Voice.(string)
	return name
}

// compressed maps each compressed format to its media type, followed by its arguments for ffmpeg.
var compressed = map[string][]string{
	"mp3": {"audio/mpeg", "-f", "mp3"}, "opus": {"audio/ogg", "-f", "opus"}, "aac": {"audio/aac", "-f", "adts"}, "flac": {"audio/flac", "-f", "flac"},
}

func routes(b kit.Build, speak func(context.Context, request) (audio.Clip, error)) kit.Routes {
	return kit.Routes{engine.Speech: func(w http.ResponseWriter, r *http.Request) error {
		req, err := parse(r)
		if err != nil {
			return err
		}
		recipe, ffmpeg := compressed[req.Format], b.Tool(kit.FFmpeg)
		if recipe != nil && ffmpeg == "" {
			return kit.Invalid("%s needs ffmpeg on the server's PATH; install it, or ask for the response_format wav", req.Format)
		}
		clip, err := speak(r.Context(), req)
		if err != nil {
			return err
		} else if len(clip.Samples) == 0 {
			return kit.Invalid(`"input" has nothing that this voice can say`)
		}
		kind, sound := "audio/wav", clip.WAV()
		if req.Format == "pcm" {
			kind, sound = "audio/pcm", clip.Resample(pcmRate).PCM()
		} else if recipe != nil {
			kind = recipe[0]
			sound, err = kit.Recode(r.Context(), ffmpeg, sound, recipe[1:]...)
			if err != nil {
				return err
			}
		}
		w.Header().Set("Content-Type", kind)
		w.Header().Set("Content-Length", strconv.Itoa(len(sound)))
		_, err = w.Write(sound)
		return err
	}}
}

func parse(r *http.Request) (req request, err error) {
	err = kit.ReadRequest(r, &req)
	req.Speed, req.Format = cmp.Or(req.Speed, 1), cmp.Or(strings.ToLower(req.Format), "wav")
	req.Language = strings.ReplaceAll(strings.ToLower(req.Language), "_", "-")
	if req.Language == "auto" {
		req.Language = ""
	}
	if req.Language == "" && language.Chinese(req.Input) {
		req.Language = "zh"
	}
	switch {
	case err != nil:
	case strings.TrimSpace(req.Input) == "":
		err = kit.Invalid(`the request needs an "input" with the text to speak`)
	case utf8.RuneCountInString(req.Input) > mostCharacters:
		err = kit.Invalid(`"input" has more than %d characters; send it in parts`, mostCharacters)
	case req.Speed < leastSpeed || req.Speed > mostSpeed:
		err = kit.Invalid(`"speed" must be from %g to %g`, leastSpeed, mostSpeed)
	case req.Format != "wav" && req.Format != "pcm" && compressed[req.Format] == nil:
		err = kit.Invalid(`"response_format" must be wav, pcm, mp3, opus, aac or flac`)
	case req.Stream == "sse":
		err = kit.Invalid(`this engine sends sound in one piece; leave "stream_format" out`)
	}
	// Both engines take [[ for the start of phonemes, and espeak-ng a control character for a command.
	req.Input = strings.NewReplacer("[", "(", "]", ")", "\x00", " ", "\x01", " ").Replace(req.Input)
	return req, err
}

// family returns the language of a code without its region: "en" for "en-us".
func family(code string) string {
	first, _, _ := strings.Cut(code, "-")
	return first
}
