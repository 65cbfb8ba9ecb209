package speech

import (
	"bytes"
	"context"
	"slices"
	"strconv"
	"strings"

	"drayman/internal/audio"
	"drayman/internal/engine/kit"
	"drayman/internal/launch"
	"drayman/internal/size"
)

// wordsAMinute is espeak-ng's usual pace.
const wordsAMinute = 175

// Espeak sounds mechanical, but has a hundred languages and needs no weights.
var Espeak = kit.Engine{
	Name: launch.Espeak, Kind: launch.Speech,
	Runtime: kit.Program{Name: "espeak-ng", Check: []string{"--version"}, Otherwise: "run `apt install espeak-ng`, or your system's like of it"},
	Memory:  func(int64) int64 { return 48 * size.MiB },
	Start:   startEspeak,
}

func startEspeak(ctx context.Context, w kit.Worker) (kit.Routes, error) {
	listing, err := kit.Output(kit.Command(ctx, w.Build.Path, "--voices"))
	var voices []string
	for row := range strings.Lines(listing) {
		if cells := strings.Fields(row); len(cells) > 1 && cells[0] != "Pty" {
			voices = append(voices, strings.ToLower(cells[1]))
		}
	}
	return routes(w.Build, func(ctx context.Context, req request) (audio.Clip, error) {
		args := slices.Concat([]string{"-v", "en-us"}, w.Args, []string{"--stdout", "--stdin", "-b", "1", "-s", strconv.Itoa(int(wordsAMinute * req.Speed))})
		if voice := espeakVoice(voices, req); voice != "" {
			args = append(args, "-v", voice)
		} else if req.Language != "" {
			return audio.Clip{}, kit.Invalid("espeak-ng has no voice for the language %.20q; `espeak-ng --voices` lists them", req.Language)
		}
		var wav bytes.Buffer
		cmd := kit.Command(ctx, w.Build.Path, args...)
		cmd.Stdin, cmd.Stdout = strings.NewReader(req.Input), &wav
		if _, err := kit.Output(cmd); err != nil || wav.Len() == 0 {
			return audio.Clip{}, err
		}
		return audio.ReadWAV(wav.Bytes())
	}), err
}

// espeakVoice is the voice that the request names, or else its language's. Clients must name some voice,
// so one that espeak-ng lacks is no error.
func espeakVoice(voices []string, req request) string {
	wanted := []string{strings.ToLower(req.voice()), req.Language, family(req.Language)}
	// The plain Mandarin voice of some versions reads its tones out as English numbers.
	wanted = append(wanted, map[string][]string{"zh": {"cmn-latn-pinyin", "cmn"}, "en": {"en-us"}, "fr": {"fr-fr"}}[family(req.Language)]...)
	for _, voice := range wanted {
		if slices.Contains(voices, voice) {
			return voice
		}
	}
	return ""
}
