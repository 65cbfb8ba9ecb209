package traceparent

import (
	"net/http"
	"regexp"
	"strings"
	"testing"
)

func TestContinue(t *testing.T) {
	const id, span = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
	const rest = "-" + id + "-" + span
	form := regexp.MustCompile(`^00-[0-9a-f]{32}-[0-9a-f]{16}-0[0-3]$`)
	for sent, flags := range map[string]string{ // no flags: it is not valid
		"00" + rest + "-01":      "01",
		"00" + rest + "-00":      "00",
		"00" + rest + "-ff":      "03",
		"cc" + rest + "-01-more": "01",
		"cc" + rest + "-01more":  "",
		"00" + rest + "-01-more": "",
		"ff" + rest + "-01":      "",
		"00" + rest + "-0g":      "",
		"00" + rest + "_01":      "",
		"00" + rest:              "",
		"":                       "",

		"00" + strings.ToUpper(rest) + "-01":                 "",
		"00-" + strings.Repeat("0", 32) + "-" + span + "-01": "",
		"00-" + id + "-0000000000000000-01":                  "",
		"00" + rest + "-01\n00" + rest + "-01":               "", // two headers
	} {
		h := http.Header{Header: strings.Split(sent, "\n"), "Tracestate": {"a=b"}}
		got, valid := Continue(h), flags != ""
		if !form.MatchString(string(got)) || strings.Contains(string(got), span) || (got.ID() == id) != valid ||
			!strings.HasSuffix(string(got), flags) || (h["Tracestate"] != nil) != valid {
			t.Errorf("%q is continued as %q, with the state %q", sent, got, h["Tracestate"])
		}
	}
}

func TestEnsurePrefersTheHeaderToTheContext(t *testing.T) {
	own, outer := Continue(nil), Continue(nil)
	ctx, bare := With(t.Context(), outer), http.Header{}
	if got := Ensure(ctx, http.Header{Header: {string(own)}}); got != own.ID() || own.ID() == outer.ID() {
		t.Errorf("with a header: got %s, want %s", got, own.ID())
	}
	if got := Ensure(ctx, bare); got != outer.ID() || bare.Get(Header) != string(outer) {
		t.Errorf("without one: got %s and %v, want %s", got, bare, outer)
	}
}
