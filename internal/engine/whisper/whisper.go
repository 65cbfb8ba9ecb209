// Package whisper is the worker of /v1/audio/transcriptions and /v1/audio/translations, on whisper.cpp.
//
// It runs whisper-cli for each request. That reads the weights again, from the page cache, but opens no
// port, leaves no file, and stops the moment its caller leaves.
package whisper

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"drayman/internal/core/launch"
	"drayman/internal/engine"
	"drayman/internal/engine/audio"
	"drayman/internal/engine/kit"
	"drayman/internal/engine/llamacpp/install"
	"drayman/internal/model/convert"
	"drayman/internal/text/size"
)

const (
	rate = 16000
	// longest is the most seconds of sound in a recording.
	longest = 4 * 60 * 60
)

// Spec describes how to install and run whisper.cpp.
var Spec = kit.Spec{
	Name: launch.Whisper, Kind: launch.Transcription,
	Runtime: install.Whisper.Runtime(),
	Examine: examine,
	Memory:  func(weights int64) int64 { return weights*5/4 + 200*size.MiB },
	Start: func(_ context.Context, w kit.Worker) (kit.Routes, error) {
		return kit.Routes{engine.Transcriptions: handler(w), engine.Translations: handler(w, "--translate")}, nil
	},
}

func examine(weights string) (launch.About, error) {
	f, err := os.Open(weights)
	if err != nil {
		return launch.About{}, err
	}
	defer f.Close()
	var header struct {
		Magic    [4]byte
		Sizes    [10]int32
		FileType int32
	}
	if binary.Read(f, binary.LittleEndian, &header) != nil || string(header.Magic[:]) != convert.WhisperMagic ||
		// whisper.cpp's voice activity models have the same magic number, followed by text instead of sizes.
		slices.ContainsFunc(header.Sizes[:], func(n int32) bool { return n < 0 || n > 1<<20 }) {
		return launch.About{}, fmt.Errorf("%s is not a model for whisper.cpp; try `source: hf:openai/whisper-base`", weights)
	}
	types := map[int32]string{0: "F32", 1: "F16", 2: "Q4_0", 3: "Q4_1", 7: "Q8_0", 8: "Q5_0", 9: "Q5_1", 10: "Q2_K", 11: "Q3_K", 12: "Q4_K", 13: "Q5_K", 14: "Q6_K"}
	return launch.About{Family: "whisper", Quantization: types[header.FileType%1000]}, nil
}

var languageCode = regexp.MustCompile(`^([a-z]{2,3}|auto)$`)

func handler(worker kit.Worker, task ...string) kit.Handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		form, err := kit.ReadForm(r)
		if err != nil {
			return err
		}
		format := cmp.Or(form.Get("response_format"), "json")
		spoken, _, _ := strings.Cut(cmp.Or(strings.ToLower(form.Get("language")), "auto"), "-")
		temperature, wrong := strconv.ParseFloat(cmp.Or(form.Get("temperature"), "0"), 64)
		switch {
		case len(form.File) == 0:
			return kit.Invalid("the form needs a `file` with the recording")
		case formats[format] == nil:
			return kit.Invalid("`response_format` must be json, verbose_json, text, srt or vtt")
		case !languageCode.MatchString(spoken):
			return kit.Invalid("`language` must be a code such as en or zh")
		case wrong != nil || !(temperature >= 0 && temperature <= 1):
			return kit.Invalid("`temperature` must be from 0 to 1")
		case strings.EqualFold(form.Get("stream"), "true"):
			return kit.Invalid("this engine answers in one piece; leave `stream` out")
		}
		sound, err := playable(r.Context(), worker.Build, form.File)
		if err != nil {
			return err
		}
		// Without a name for its output, whisper-cli prints nothing of what it reads from a pipe.
		args := slices.Concat([]string{"--model", worker.Weights, "--file", "-", "--output-file", "unused", "--language", "auto"}, worker.Args, task)
		if spoken != "auto" {
			args = append(args, "--language", spoken)
		}
		if prompt := strings.ReplaceAll(form.Get("prompt"), "\x00", ""); prompt != "" {
			args = append(args, "--prompt", prompt[max(len(prompt)-4096, 0):]) // the model reads only its end
		}
		t, err := transcribe(r.Context(), w, worker.Build.Path, append(args, "--temperature", fmt.Sprint(temperature)), sound)
		if err != nil {
			return err
		}
		if task != nil {
			t.Task = "translate"
		}
		return formats[format](w, t)
	}
}

// playable returns the file in a form that whisper-cli reads: WAV, MP3, FLAC or Ogg Vorbis.
func playable(ctx context.Context, b kit.Build, file []byte) ([]byte, error) {
	tooLong := kit.Refuse(http.StatusRequestEntityTooLarge, "body_too_large", "the recording is longer than %d hours; split it", longest/3600)
	if audio.StatedSeconds(file) > longest {
		return nil, tooLong
	}
	if clip, err := audio.ReadWAV(file); err == nil {
		if clip.Millis() > longest*1000 {
			return nil, tooLong
		}
		return clip.Resample(rate).WAV(), nil // which mends a header that was written to a pipe
	}
	head := file[:min(len(file), 64)]
	mp3 := bytes.HasPrefix(head, []byte("ID3")) || len(head) > 1 && head[0] == 0xff && head[1]&0xe6 == 0xe2
	ffmpeg := b.Tool(kit.FFmpeg) // which also reads a FLAC that does not state its length
	if ffmpeg == "" && (mp3 || bytes.HasPrefix(head, []byte("fLaC")) || bytes.Contains(head, []byte("\x01vorbis"))) {
		return file, nil
	} else if ffmpeg == "" {
		return nil, kit.Unreadable("the file is not WAV, MP3, FLAC or Ogg Vorbis; convert it, or put ffmpeg on the server's PATH for M4A, WebM, Opus and more")
	}
	pcm, err := kit.Recode(ctx, ffmpeg, file, "-t", strconv.Itoa(longest+1), "-ac", "1", "-ar", strconv.Itoa(rate), "-f", "s16le")
	if err != nil {
		return nil, kit.Unreadable("the file has no sound that ffmpeg can read; send a whole recording")
	} else if len(pcm) > 2*rate*longest {
		return nil, tooLong
	}
	return audio.FromPCM(pcm, rate).WAV(), nil
}

// progress collects whisper-cli's output, and reports each write as progress.
type progress struct {
	text bytes.Buffer
	to   http.ResponseWriter
}

func (p *progress) Write(b []byte) (int, error) {
	kit.Progress(p.to)
	return p.text.Write(b)
}

func transcribe(ctx context.Context, w http.ResponseWriter, program string, args []string, sound []byte) (transcript, error) {
	out := &progress{to: w}
	cmd := kit.Command(ctx, program, args...)
	cmd.Stdin, cmd.Stdout = bytes.NewReader(sound), out
	log, err := kit.Output(cmd)
	// whisper-cli exits with 0 after each of these failures, so read its log.
	switch t, ran := parseTranscript(out.text.String(), log); {
	case strings.Contains(log, "unknown language"):
		return t, kit.Invalid("Whisper does not know this `language`; leave it out, or give a code such as en or zh")
	case strings.Contains(log, "failed to read audio"):
		return t, kit.Unreadable("the recording is empty or damaged; send a whole one")
	case err == nil && !ran:
		first, _, _ := strings.Cut(log, "\n")
		return t, fmt.Errorf("whisper-cli read no sound (%.200s); check the model's `args`", first)
	default:
		return t, err
	}
}
