package kit

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"net/url"
	"strings"

	"drayman/internal/text/rawjson"
	"drayman/internal/text/size"
)

// readBody reads the whole body. Only after that does net/http notice when the caller disconnects.
func readBody(r *http.Request) ([]byte, error) {
	body := bytes.NewBuffer(make([]byte, 0, min(max(r.ContentLength, 0), MaxBody)+bytes.MinRead))
	_, err := body.ReadFrom(r.Body)
	if tooLarge, ok := errors.AsType[*http.MaxBytesError](err); ok {
		err = Refuse(http.StatusRequestEntityTooLarge, "body_too_large", "the request is larger than %s; send it in parts", size.Format(tooLarge.Limit))
	}
	return body.Bytes(), err
}

// ReadRequest decodes a JSON body. Its errors are fit for the caller.
func ReadRequest(r *http.Request, into any) error {
	body, err := readBody(r)
	if err != nil {
		return err
	}
	if err := rawjson.Decode(body, into); err != nil {
		return Invalid("%v", err)
	}
	return nil
}

// Base64 decodes a file as programs send one: padded or not, in lines, URL-safe, or as a data URL.
// Its error continues a sentence about the file.
func Base64(text string) ([]byte, error) {
	if head, rest, ok := strings.Cut(text, ","); ok && strings.HasPrefix(head, "data:") {
		text = rest
	} else if strings.HasPrefix(text, "http://") || strings.HasPrefix(text, "https://") {
		return nil, errors.New("is a web address, which is never fetched; send its content in base64")
	}
	encoding := base64.RawStdEncoding
	if strings.ContainsAny(text, "-_") {
		encoding = base64.RawURLEncoding
	}
	data, err := encoding.DecodeString(strings.TrimRight(text, "= \r\n"))
	if err != nil {
		return nil, fmt.Errorf("is not valid base64: %w", err)
	}
	return data, nil
}

// Form is a multipart request.
type Form struct {
	url.Values        // the fields, trimmed
	File       []byte // the part named "file"; nil if there is none
}

// IsForm reports whether the body is multipart.
func IsForm(r *http.Request) bool {
	kind, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
	return kind == "multipart/form-data"
}

// ReadForm reads a multipart body into memory. Its errors are fit for the caller.
func ReadForm(r *http.Request) (Form, error) {
	form := Form{Values: url.Values{}}
	if !IsForm(r) {
		return form, Invalid("send multipart/form-data with a `file`, as `curl -F` does")
	}
	body, err := readBody(r)
	if err != nil {
		return form, err
	}
	_, params, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
	parts := multipart.NewReader(bytes.NewReader(body), params["boundary"])
	for {
		part, err := parts.NextPart()
		if err == io.EOF { //nolint:errorlint // a wrapped EOF is a torn body
			return form, nil
		}
		var value []byte
		if err == nil {
			value, err = io.ReadAll(part)
		}
		switch {
		case err != nil:
			return form, Invalid("the body is not a valid multipart form: %v", err)
		case part.FormName() != "file":
			form.Add(part.FormName(), strings.TrimSpace(string(value)))
		case part.FileName() == "":
			return form, Invalid("the field `file` is text, not a file with a name; with curl, write -F file=@NAME")
		case form.File != nil:
			return form, Invalid("the form has more than one `file`; send one in each request")
		default:
			form.File = value
		}
	}
}
