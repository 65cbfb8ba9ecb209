package engine

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"mime/multipart"
)

const (
	maxParts      = 1024
	maxFieldValue = 1024
)

// Form is a multipart body, with the fields that drayman reads.
type Form struct {
	Model, Stream, ServiceTier string

	body     []byte
	boundary string
}

// ParseForm checks a multipart body, whose fields may come in any order.
func ParseForm(body []byte, boundary string) (*Form, error) {
	f := &Form{body: body, boundary: boundary}
	if err := multipart.NewWriter(io.Discard).SetBoundary(boundary); err != nil {
		return nil, errors.New("its Content-Type has no valid boundary")
	}
	if !bytes.Contains(body, []byte("--"+boundary+"--")) {
		return nil, errors.New("it ends before its closing boundary")
	}
	wanted := map[string]*string{"model": &f.Model, "stream": &f.Stream, "service_tier": &f.ServiceTier}
	seen := map[string]bool{}
	return f, f.each(func(part *multipart.Part) error {
		name := part.FormName()
		if wanted[name] == nil {
			return nil
		}
		if seen[name] {
			return fmt.Errorf("it has %q more than once", name)
		}
		value, err := io.ReadAll(io.LimitReader(part, maxFieldValue))
		seen[name], *wanted[name] = true, string(bytes.TrimSpace(value))
		return err
	})
}

func (f *Form) each(visit func(*multipart.Part) error) error {
	parts := multipart.NewReader(bytes.NewReader(f.body), f.boundary)
	for range maxParts + 1 {
		part, err := parts.NextRawPart()
		if err == io.EOF { //nolint:errorlint // a wrapped EOF is a torn body
			return nil
		}
		if err == nil {
			err = visit(part)
		}
		if err != nil {
			return err
		}
	}
	return fmt.Errorf("it has more than %d parts", maxParts)
}

// Edit returns the form less the fields that drop names, and with the text fields that add returns when
// told which fields remain. Files are never dropped.
func (f *Form) Edit(drop func(name string) bool, add func(present []string) [][2]string) (*Form, error) {
	out := bytes.NewBuffer(make([]byte, 0, len(f.body)+512))
	w := multipart.NewWriter(out)
	var present []string
	err := errors.Join(w.SetBoundary(f.boundary), f.each(func(part *multipart.Part) error {
		if part.FileName() == "" && drop(part.FormName()) {
			return nil
		}
		present = append(present, part.FormName())
		return copyPart(w, part)
	}))
	for _, field := range add(present) {
		err = errors.Join(err, w.WriteField(field[0], field[1]))
	}
	err = errors.Join(err, w.Close())
	edited := *f
	edited.body = out.Bytes()
	return &edited, err
}

func copyPart(w *multipart.Writer, part *multipart.Part) error {
	copied, err := w.CreatePart(part.Header)
	if err == nil {
		_, err = io.Copy(copied, part)
	}
	return err
}

// withModel returns the body with another model name and the same boundary.
func (f *Form) withModel(name string) ([]byte, error) {
	if name == f.Model {
		return f.body, nil
	}
	out := bytes.NewBuffer(make([]byte, 0, len(f.body)+512))
	w := multipart.NewWriter(out)
	err := errors.Join(w.SetBoundary(f.boundary), w.WriteField("model", name), f.each(func(part *multipart.Part) error {
		if part.FormName() == "model" {
			return nil
		}
		return copyPart(w, part)
	}), w.Close())
	return out.Bytes(), err
}
