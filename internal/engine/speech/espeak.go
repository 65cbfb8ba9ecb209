package speech

import (
	"bytes"
	"cmp"
	"context"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"drayman/internal/core/launch"
	"drayman/internal/engine/audio"
	"drayman/internal/engine/kit"
	"drayman/internal/text/size"
)

// wordsAMinute is espeak-ng's usual pace.
const wordsAMinute = 175

// Espeak sounds mechanical, but has a hundred languages and needs no weights.
var Espeak = kit.Spec{
	Name: launch.Espeak, Kind: launch.Speech,
	Runtime: kit.Program{Name: "espeak-ng", Check: []string{"--version"}, Otherwise: "run `apt install espeak-ng`, or your system's like of it"},
	Memory:  func(int64) int64 { return 48 * size.MiB },
	Start:   startEspeak,
}

func startEspeak(ctx context.Context, w kit.Worker) (kit.Routes, error) {
	listing, err := kit.Output(kit.Command(ctx, w.Build.Path, "--voices"))
	voices := parseVoices(listing)
	return routes(w.Build, func(ctx context.Context, req request) (audio.Clip, error) {
		args := slices.Concat([]string{"-v", "en-us"}, w.Args, []string{"--stdout", "--stdin", "-b", "1", "-s", strconv.Itoa(int(wordsAMinute * req.Speed))})
		// Clients must name some voice, so one that espeak-ng lacks is no error.
		if voice := cmp.Or(voices[strings.ToLower(req.voice())], voices[req.Language], voices[family(req.Language)]); voice != "" {
			args = append(args, "-v", voice)
		} else if req.Language != "" {
			return audio.Clip{}, kit.Invalid("espeak-ng has no voice for the language %.20q; `espeak-ng --voices` lists them", req.Language)
		}
		var wav bytes.Buffer
		cmd := kit.Command(ctx, w.Build.Path, args...)
		// Versions 1.51 and 1.52 drop the last byte of their input, and some read on past a final "..".
		cmd.Stdin, cmd.Stdout = strings.NewReader(req.Input+"  "), &wav
		if _, err := kit.Output(cmd); err != nil || wav.Len() == 0 {
			return audio.Clip{}, err
		}
		return audio.ReadWAV(wav.Bytes())
	}), err
}

// otherLanguage is the (no 5) at the end of a voice's row: a further language, and its rank there.
var otherLanguage = regexp.MustCompile(`\((\S+) (\d+)\)`)

// parseVoices reads `espeak-ng --voices`, and returns the file of the best voice for each language, in lower case.
func parseVoices(listing string) map[string]string {
	files, ranks := map[string]string{}, map[string]int{}
	offer := func(language, file string, rank int) {
		language = strings.ToLower(language)
		if best, taken := ranks[language]; !taken || rank < best {
			files[language], ranks[language] = file, rank
		}
	}
	for row := range strings.Lines(listing) {
		cells := strings.Fields(row) // rank, language, age and gender, name, file
		if len(cells) < 5 || strings.Trim(cells[0], "0123456789") != "" {
			continue
		}
		offer(cells[1], cells[4], 0)
		for _, other := range otherLanguage.FindAllStringSubmatch(row, -1) {
			rank, _ := strconv.Atoi(other[2])
			offer(other[1], cells[4], rank)
		}
	}
	// The plain Mandarin voice of some versions reads its tones out as English numbers.
	files["zh"] = cmp.Or(files["cmn-latn-pinyin"], files["zh"])
	files["en"] = cmp.Or(files["en-us"], files["en"])
	return files
}
