package ocr

import (
	"bytes"
	"context"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"drayman/internal/core/launch"
	"drayman/internal/engine/kit"
	"drayman/internal/text/size"
)

// Tesseract needs no Python, and has a hundred languages. Poppler draws a PDF's pages for it.
var Tesseract = kit.Spec{
	Name: launch.Tesseract, Kind: launch.OCR,
	Runtime: kit.Program{
		Name: "tesseract", Conda: []string{"tesseract", "poppler"}, Check: []string{"--list-langs"},
		Otherwise: "run `apt install tesseract-ocr tesseract-ocr-chi-sim poppler-utils`",
	},
	Memory: func(int64) int64 { return 300 * size.MiB },
	Start:  startTesseract,
}

type tesseract struct{ kit.Worker }

func startTesseract(ctx context.Context, w kit.Worker) (kit.Routes, error) {
	installed, err := kit.Output(kit.Command(ctx, w.Build.Path, "--list-langs"))
	// The model's `args` come last, because a later -l wins and Tesseract takes everything after a config file's name
	// for more config files.
	args := []string{"stdin", "stdout", "-c", "tessedit_create_tsv=1"}
	if slices.Contains(strings.Fields(installed), "chi_sim") {
		args = append(args, "-l", "chi_sim+eng")
	}
	w.Args = append(args, w.Args...)
	return routes(launch.Tesseract, tesseract{w}.read), err
}

// pipe runs a program on some input, and returns its output.
func pipe(ctx context.Context, in []byte, program string, args ...string) ([]byte, error) {
	var out bytes.Buffer
	cmd := kit.Command(ctx, program, args...)
	// Tesseract's threads cost more than they gain.
	cmd.Stdin, cmd.Stdout, cmd.Env = bytes.NewReader(in), &out, append([]string{"OMP_THREAD_LIMIT=1"}, os.Environ()...)
	_, err := kit.Output(cmd)
	return out.Bytes(), err
}

func (t tesseract) read(ctx context.Context, d document, page int) (_ Page, pages int, err error) {
	picture, pages := upright(d.file), 1
	if d.pdf {
		picture, pages, err = t.draw(ctx, d, page)
		if err != nil {
			return Page{}, 0, err
		}
	}
	table, err := pipe(ctx, picture, t.Build.Path, t.Args...)
	if err != nil && strings.Contains(err.Error(), "pixRead") {
		err = kit.Unreadable("the image is damaged; send a whole one")
	}
	return parseTable(string(table)), pages, err
}

var (
	pageCount = regexp.MustCompile(`(?m)^Pages: +(\d+)$`)
	pageSize  = regexp.MustCompile(`(?m)^Page +\d+ size: +([\d.e+]+) x ([\d.e+]+) pts`)
)

// last returns the last match, since a document's own title comes first and could imitate one.
func last(pattern *regexp.Regexp, text []byte) (numbers []float64) {
	if all := pattern.FindAllSubmatch(text, -1); all != nil {
		for _, group := range all[len(all)-1][1:] {
			n, _ := strconv.ParseFloat(string(group), 64)
			numbers = append(numbers, n)
		}
	}
	return numbers
}

func (t tesseract) draw(ctx context.Context, d document, page int) (picture []byte, pages int, err error) {
	inspect, render := t.Build.Tool("pdfinfo"), t.Build.Tool("pdftoppm")
	if inspect == "" || render == "" {
		return nil, 0, kit.Unreadable("Tesseract needs Poppler to read a PDF: run `apt install poppler-utils`, or send images")
	}
	only := []string{"-f", strconv.Itoa(page), "-l", strconv.Itoa(page)}
	about, err := pipe(ctx, d.file, inspect, append(only, "-")...)
	count, sides := last(pageCount, about), last(pageSize, about)
	if err != nil || count == nil || sides == nil {
		return nil, 0, kit.Unreadable("the PDF cannot be read; send a whole one, without a password")
	}
	dpi := min(float64(d.dpi), LongestSide*72/max(slices.Max(sides), 1))
	// The size above is that of the crop box. Without -cropbox, the whole media box is rendered, however large.
	picture, err = pipe(ctx, d.file, render, append(only, "-gray", "-cropbox", "-r", strconv.FormatFloat(dpi, 'f', 3, 64), "-")...)
	return picture, int(count[0]), err
}

// parseTable reads Tesseract's TSV, which has a row for the page, and for each line a row and then its words.
func parseTable(table string) (p Page) {
	const pageRow, lineRow, wordRow = "1", "4", "5"
	var line Line
	words := 0
	flush := func() {
		if words > 0 {
			line.Confidence = float64(int(line.Confidence*100/float64(words))) / 1e4
			p.Lines = append(p.Lines, line)
		}
	}
	for row := range strings.Lines(table) {
		cells := strings.Split(strings.TrimRight(row, "\r\n"), "\t")
		if len(cells) < 12 {
			continue
		}
		number := func(i int) int { n, _ := strconv.Atoi(cells[i]); return n }
		switch word := strings.TrimSpace(cells[11]); {
		case cells[0] == pageRow:
			p.Width, p.Height = number(8), number(9)
		case cells[0] == lineRow:
			flush()
			line, words = Line{Box: Box{number(6), number(7), number(8), number(9)}}, 0
		case cells[0] == wordRow && word != "":
			confidence, _ := strconv.ParseFloat(cells[10], 64)
			line.Text, line.Confidence, words = join(line.Text, word), line.Confidence+confidence, words+1
		}
	}
	flush()
	return p
}

// join puts no space between the words of a script that has none.
func join(text, word string) string {
	unspaced := func(r rune) bool {
		return unicode.In(r, unicode.Han, unicode.Hiragana, unicode.Katakana) || r >= 0x3000 && r <= 0x303f || r >= 0xff00 && r <= 0xffef
	}
	before, _ := utf8.DecodeLastRuneInString(text)
	after, _ := utf8.DecodeRuneInString(word)
	if text == "" || unspaced(before) && unspaced(after) {
		return text + word
	}
	return text + " " + word
}
