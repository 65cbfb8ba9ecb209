// Package ocr is the worker of /v1/ocr, on RapidOCR or Tesseract.
package ocr

import (
	"bytes"
	"cmp"
	"context"
	"image"
	_ "image/png"
	"net/http"
	"strconv"
	"strings"

	"drayman/internal/engine"
	"drayman/internal/engine/kit"
)

// The modes.
const (
	Recognize = "recognize"
	Detect    = "detect" // boxes alone
)

// A PDF page is rendered at the requested resolution, or smaller if a side would exceed LongestSide pixels.
const (
	LeastDPI, UsualDPI, MostDPI = 36, 200, 600
	LongestSide                 = 4000

	mostPixels = 64 << 20
	mostSide   = 32767 // Tesseract's own limit
	mostPages  = 200
)

// Result is the reply. Its JSON form is public.
type Result struct {
	Model  string `json:"model"`
	Engine string `json:"engine"`
	Text   string `json:"text"`
	Pages  []Page `json:"pages"`
}

// Page is one page, or an image. Sizes are in pixels.
type Page struct {
	Page   int    `json:"page"`
	Width  int    `json:"width"`
	Height int    `json:"height"`
	Text   string `json:"text"`
	Lines  []Line `json:"lines"`
}

// Line is one line of text, in reading order.
type Line struct {
	Text       string  `json:"text"`
	Confidence float64 `json:"confidence"`
	Box        Box     `json:"bbox"`
}

// Box is a rectangle in pixels, measured from the top left of the page.
type Box struct {
	X int `json:"x"`
	Y int `json:"y"`
	W int `json:"w"`
	H int `json:"h"`
}

// document is a validated request.
type document struct {
	file  []byte
	pdf   bool
	mode  string
	dpi   int
	model string
}

// reader recognises one page of a document, counted from 1, and also returns the number of pages. Each engine supplies
// one.
type reader func(ctx context.Context, d document, page int) (_ Page, pages int, _ error)

func routes(name string, read reader) kit.Routes {
	return kit.Routes{engine.OCR: func(w http.ResponseWriter, r *http.Request) error {
		d, err := parse(r)
		if err != nil {
			return err
		}
		result := Result{Model: d.model, Engine: name}
		var texts []string
		for number, pages := 1, 1; number <= pages; number++ {
			var p Page
			p, pages, err = read(r.Context(), d, number)
			if err != nil {
				return err
			} else if pages > mostPages {
				return kit.Refuse(http.StatusRequestEntityTooLarge, "body_too_large", "the PDF has %d pages; split it into files of at most %d", pages, mostPages)
			}
			p.finish(number, d.mode)
			result.Pages, texts = append(result.Pages, p), append(texts, p.Text)
			kit.Progress(w)
		}
		result.Text = strings.TrimSpace(strings.Join(texts, "\n\n"))
		return kit.Reply(w, result)
	}}
}

func (p *Page) finish(number int, mode string) {
	var texts []string
	for i, line := range p.Lines {
		if mode == Detect {
			p.Lines[i].Text = ""
		} else {
			texts = append(texts, line.Text)
		}
	}
	p.Page, p.Text, p.Lines = number, strings.Join(texts, "\n"), append([]Line{}, p.Lines...)
}

func parse(r *http.Request) (d document, err error) {
	if kit.IsForm(r) {
		d, err = fromForm(r)
	} else {
		d, err = fromJSON(r)
	}
	d.mode, d.dpi = cmp.Or(d.mode, Recognize), cmp.Or(d.dpi, UsualDPI)
	switch {
	case err != nil:
		return d, err
	case len(d.file) == 0:
		return d, kit.Invalid("the request has no file; send a `file` in a form, or \"file_base64\" in JSON")
	case d.mode != Recognize && d.mode != Detect:
		return d, kit.Invalid(`"mode" must be %s or %s`, Recognize, Detect)
	case d.dpi < LeastDPI || d.dpi > MostDPI:
		return d, kit.Invalid(`"dpi" must be from %d to %d`, LeastDPI, MostDPI)
	}
	picture, _, err := image.DecodeConfig(bytes.NewReader(d.file))
	if err != nil {
		d.pdf = bytes.Contains(d.file[:min(len(d.file), 1024)], []byte("%PDF-"))
		if !d.pdf {
			return d, kit.Unreadable("the file is not a whole PNG, JPEG or PDF; convert it to one of these")
		}
	} else if int64(picture.Width)*int64(picture.Height) > mostPixels || max(picture.Width, picture.Height) > mostSide {
		return d, kit.Refuse(http.StatusRequestEntityTooLarge, "ocr_layout_limit_exceeded",
			"ocr_layout_limit_exceeded: the image has %d by %d pixels; scale it to at most %d megapixels, and %d pixels a side",
			picture.Width, picture.Height, mostPixels>>20, mostSide)
	}
	return d, nil
}

func fromForm(r *http.Request) (document, error) {
	form, err := kit.ReadForm(r)
	if err != nil {
		return document{}, err
	}
	dpi, err := strconv.Atoi(cmp.Or(form.Get("dpi"), "0"))
	if err != nil {
		return document{}, kit.Invalid(`"dpi" must be a whole number`)
	}
	return document{file: form.File, mode: form.Get("mode"), dpi: dpi, model: form.Get("model")}, nil
}

func fromJSON(r *http.Request) (document, error) {
	var body struct {
		Model, Mode string
		File        string `json:"file_base64"`
		DPI         int
	}
	if err := kit.ReadRequest(r, &body); err != nil {
		return document{}, err
	}
	file, err := kit.Base64(body.File)
	if err != nil {
		return document{}, kit.Invalid(`"file_base64" %v`, err)
	}
	return document{file: file, mode: body.Mode, dpi: body.DPI, model: body.Model}, nil
}
