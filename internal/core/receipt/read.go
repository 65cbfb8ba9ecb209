package receipt

import (
	"cmp"
	"fmt"
	"io"
	"regexp"
	"strings"

	"drayman/internal/text/size"
	"drayman/internal/text/textfile"
)

// maxFile is ten times the receipt of the largest engine.
const maxFile = 32 * size.MiB

// Read reads a file of either schema.
func Read(path string) (*Receipt, error) {
	text, err := textfile.Read(path, maxFile)
	if err != nil {
		return nil, err
	}
	return Parse(path, text)
}

// ReadFrom is Read for a stream. Errors call it name.
func ReadFrom(name string, in io.Reader) (*Receipt, error) {
	text, err := textfile.ReadFrom(name, in, maxFile)
	if err != nil {
		return nil, err
	}
	return Parse(name, text)
}

// Parse reads JSON of either schema, and passes over fields that it does not know. Errors call it name.
func Parse(name string, text []byte) (*Receipt, error) {
	var head struct {
		Schema string
		OK     *bool
		Error  any
	}
	text = textfile.UntitledJSON(text)
	if err := textfile.DecodeJSON(name, text, &head); err != nil {
		return nil, err
	}
	r, files := &Receipt{}, "artifacts"
	switch schema := strings.ToLower(strings.TrimSpace(head.Schema)); {
	case schema == Schema:
		if err := textfile.DecodeJSON(name, text, r); err != nil {
			return nil, err
		}
	case schema == AnvilSchema:
		var a Anvil
		if err := textfile.DecodeJSON(name, text, &a); err != nil {
			return nil, err
		}
		r, files = a.receipt(), "capture.artifacts"
	case head.OK != nil && !*head.OK:
		return nil, fmt.Errorf("%s records an inspection that failed (%.80v), and holds no receipt; inspect again", name, head.Error)
	case strings.HasPrefix(schema, "drayman.receipt/"):
		return nil, textfile.FieldError(name, text, "schema", "this drayman reads %s, not %.80q; use a newer one", Schema, head.Schema)
	default:
		return nil, textfile.FieldError(name, text, "schema", "this is not a receipt: its schema is %.80q, not %s or %s; write one with `drayman inspect --json`",
			head.Schema, Schema, AnvilSchema)
	}
	if field, problem := r.tidy(files); problem != "" {
		return nil, textfile.FieldError(name, text, field, "%s; write the receipt again", problem)
	}
	return r, nil
}

var sha256Form = regexp.MustCompile(`^[0-9a-f]{64}$`)

// Hex returns a SHA-256 in lower case and without a prefix, and whether it is one.
func Hex(sum string) (string, bool) {
	sum = strings.TrimPrefix(strings.ToLower(strings.TrimSpace(sum)), "sha256:")
	return sum, sha256Form.MatchString(sum)
}

// tidy gives hashes one spelling, and returns the first field that no capture could have written.
// A receipt that lacks its parts must not pass for one that agrees with everything.
func (r *Receipt) tidy(files string) (field, problem string) {
	r.Identity.State = strings.ToLower(strings.TrimSpace(r.Identity.State))
	if r.Identity.State == "" {
		return "identity.state", "it is missing"
	}
	if len(r.Artifacts) == 0 {
		return files, "no file is listed"
	}
	seen := map[string]bool{}
	for i := range r.Artifacts {
		a, at := &r.Artifacts[i], fmt.Sprintf("%s[%d]", files, i)
		var isHash bool
		a.SHA256, isHash = Hex(a.SHA256)
		switch {
		case a.Name == "":
			return at, "the file has no name"
		case seen[a.Name]:
			return at, fmt.Sprintf("%.200q is listed twice", a.Name)
		case a.Bytes < 0:
			return at + ".bytes", "a size cannot be negative"
		case a.SHA256 == "":
			a.Unknown = cmp.Or(a.Unknown, "the receipt has no hash")
		case !isHash:
			return at + ".sha256", "a SHA-256 has 64 hexadecimal digits"
		}
		seen[a.Name] = true
	}
	for _, sum := range []*string{&r.Launch.Command.value, &r.Launch.Entrypoint.value, &r.Launch.Mounts.value} {
		*sum, _ = Hex(*sum)
	}
	if p := r.Patch; p != nil {
		p.SHA256, _ = Hex(p.SHA256)
		p.BaseSHA256, _ = Hex(p.BaseSHA256)
	}
	c := r.Containment
	if min(c.Limit.value, c.SwapLimit.value, c.Current.value, c.Peak.value) < 0 {
		return "identity", "an amount of memory is negative"
	}
	return "", ""
}
