package edge

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"mime/multipart"
	"net/http"
	"path/filepath"
	"regexp"
	"strings"
	"unicode/utf8"

	"drayman/internal/api"
	"drayman/internal/core/launch"
	"drayman/internal/engine"
	"drayman/internal/engine/audio"
	"drayman/internal/serve/estimate"
	"drayman/internal/text/language"
)

var (
	listenOp = &operation{"meeting", "Writes down what a recording says", launch.Transcription, engine.Transcriptions, nil, prepareListen}
	speakOp  = &operation{"speech", "Speaks a short text", launch.Speech, engine.Speech, nil, prepareSpeak}
)

// The contract's limits and languages for speech synthesis.
const (
	maxCharacters            = 128
	minSpeed, maxSpeed       = 0.5, 2.0
	minRate, maxRate         = 8000, 48000
	longestSpeech            = 15000 // ms
	largestWAV               = 720044
	rateThatAlwaysFits       = 16000
	auto, mandarin, american = "auto", "zh-CN", "en-US"
)

var voiceName = regexp.MustCompile(`^[A-Za-z0-9_.-]{1,64}$`)

func prepareListen(r *request) (work, error) {
	kib, read, err := r.file()
	if err != nil {
		return work{}, err
	}
	return work{size: kib, run: func(run *runner) (any, error) {
		file, err := read()
		if err != nil {
			return nil, err
		}
		reply, err := run.transcribe(file, "verbose_json")
		if err != nil && api.Explain(err).Status == http.StatusBadRequest && strings.Contains(err.Error(), "verbose_json") {
			reply, err = run.transcribe(file, "json") // this server does not return timestamps
		}
		if err != nil {
			return nil, err
		}
		return run.transcript(reply.Body)
	}}, nil
}

func (r *runner) transcribe(file []byte, format string) (api.Reply, error) {
	var body bytes.Buffer
	form := multipart.NewWriter(&body)
	err := errors.Join(form.WriteField("model", r.ask.Model), form.WriteField("response_format", format))
	if code, _, _ := strings.Cut(strings.ToLower(r.Language), "-"); code != "" && code != auto {
		err = errors.Join(err, form.WriteField("language", code))
	}
	// Some servers detect the audio format from the file name's extension.
	ending := filepath.Ext(cmp.Or(r.Filename, r.FilePath))
	if !voiceName.MatchString(ending) {
		ending = ".wav"
	}
	part, failed := form.CreateFormFile("file", "audio"+ending)
	if failed == nil {
		_, failed = part.Write(file)
	}
	err = errors.Join(err, failed, form.Close())
	if err != nil {
		return api.Reply{}, err
	}
	return r.send(engine.Transcriptions, form.FormDataContentType(), body.Bytes())
}

func (r *runner) transcript(body []byte) (any, error) {
	var got struct {
		Text     *string
		Language string
		Duration float
		Segments []struct {
			Text       string
			Start, End float
		}
	}
	if json.Unmarshal(body, &got) != nil || got.Text == nil {
		return nil, r.badReply(`has no "text"`)
	}
	segments := []object{}
	for _, s := range got.Segments {
		segments = append(segments, object{"text": strings.TrimSpace(s.Text), "start_sec": s.Start, "end_sec": s.End})
	}
	outputs := object{"text": strings.TrimSpace(*got.Text), "segments": segments, "model": r.task.model}
	if got.Duration > 0 {
		outputs["duration_sec"] = got.Duration
	}
	if got.Language != "" {
		outputs["language"] = got.Language
	}
	return outputs, nil
}

func prepareSpeak(r *request) (work, error) {
	code, voice, speed := cmp.Or(r.Language, auto), cmp.Or(r.Voice, "default"), *cmp.Or(r.Speed, new(1.0))
	switch {
	case strings.TrimSpace(r.Text) == "":
		return work{}, invalid(`%s needs a "text"`, r.task.name)
	case utf8.RuneCountInString(r.Text) > maxCharacters:
		return work{}, engine.Refuse(http.StatusUnprocessableEntity, inputTooLarge,
			`"text" has more than %d characters; send it in parts, or use %s`, maxCharacters, engine.Speech)
	case code != auto && code != mandarin && code != american:
		return work{}, invalid(`"language" must be %s, %s or %s`, auto, mandarin, american)
	case !voiceName.MatchString(voice):
		return work{}, invalid(`"voice" must be 1 to 64 letters, digits, _ . or -`)
	case speed < minSpeed || speed > maxSpeed:
		return work{}, invalid(`"speed" must be from %g to %g`, minSpeed, maxSpeed)
	case cmp.Or(r.OutputFormat, "wav") != "wav":
		return work{}, invalid(`"output_format" must be wav`)
	}
	if code == auto {
		code = map[bool]string{false: american, true: mandarin}[language.Chinese(r.Text)]
	}
	w := work{size: estimate.Rough(len(r.Text)), run: func(run *runner) (any, error) {
		reply, err := run.post(engine.Speech, object{"input": r.Text, "voice": voice, "speed": speed, "language": code, "response_format": "wav"})
		if err != nil {
			return nil, err
		}
		sound, err := run.exactWAV(reply.Body)
		// The client rejects a reply with any other field.
		return object{
			"schema_version": "speech_audio.v1", "task": r.task.name, "status": "ok", "language": code, "voice": voice,
			"engine": r.task.model, "degraded": false, "audio": sound,
		}, err
	}}
	// Many voices speak only one language, so a model named after the language,
	// such as tts-en-US, takes the place of the default one.
	if m, ok := r.cfg.Models["tts-"+code]; ok && r.task.model == speakModel {
		w.model = m.Name
	}
	return w, nil
}

// exactWAV converts a server's WAV file to the only format that the contract
// allows: 16-bit mono PCM within its limits.
func (r *runner) exactWAV(file []byte) (object, error) {
	clip, err := audio.ReadWAV(file)
	if err != nil {
		return nil, r.badReply("cannot be read: %v", err)
	}
	if clip.Millis() > longestSpeech {
		return nil, engine.Refuse(http.StatusUnprocessableEntity, outputTooLarge,
			"the speech lasts %.1f s, and the contract allows %d; send less text, or a higher speed", float64(clip.Millis())/1000, longestSpeech/1000)
	}
	if clip.Rate < minRate || clip.Rate > maxRate || audio.HeaderSize+2*len(clip.Samples) > largestWAV {
		clip = clip.Resample(rateThatAlwaysFits)
	}
	if clip.Millis() == 0 {
		return nil, r.badReply("has no sound")
	}
	wav := clip.WAV()
	sum := sha256.Sum256(wav)
	return object{
		"encoding": "base64", "data": wav, "mime_type": "audio/wav", "format": "wav", "sample_rate_hz": clip.Rate, "channels": 1,
		"sample_format": "pcm_s16le", "duration_ms": clip.Millis(), "byte_length": len(wav), "sha256": hex.EncodeToString(sum[:]),
	}, nil
}
