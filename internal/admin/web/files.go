package web

import (
	"bytes"
	"cmp"
	"embed"
	"fmt"
	"hash/crc32"
	"net/http"
	"path"
	"strings"

	"drayman/internal/api"
	"drayman/internal/core/reason"
)

//go:embed static
var static embed.FS

// policy lets the page reach nothing but this server, and makes the browser refuse any string as markup.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; media-src blob:; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// contentType does not ask the system, whose table may be wrong and is large.
func contentType(name string) string {
	switch path.Ext(name) {
	case ".js":
		return "text/javascript; charset=utf-8"
	case ".css":
		return "text/css; charset=utf-8"
	case ".svg":
		return "image/svg+xml"
	}
	return "text/html; charset=utf-8"
}

func serveFile(x *api.Exchange) error {
	h := x.W.Header()
	if x.R.URL.Path == filesPath {
		h.Set("Location", "ui/") // relative, as all of the page's addresses are, for a proxy that adds a prefix
		x.W.WriteHeader(http.StatusFound)
		return nil
	}
	name := cmp.Or(strings.TrimPrefix(x.R.URL.Path, filesPath+"/"), "index.html")
	body, err := static.ReadFile("static/" + name)
	if err != nil {
		return reason.New(reason.UnknownRoute, "the dashboard has no file %.200q; it is at %s/", name, filesPath)
	}
	tag := fmt.Sprintf(`"%x-%x"`, len(body), crc32.ChecksumIEEE(body))
	h.Set("Content-Security-Policy", policy)
	h.Set("Referrer-Policy", "same-origin")
	h.Set("Cache-Control", "no-cache") // so that an upgrade shows at the next reload
	h.Set("ETag", tag)
	if strings.Contains(x.R.Header.Get("If-None-Match"), tag) {
		x.W.WriteHeader(http.StatusNotModified)
		return nil
	}
	return x.Send(http.StatusOK, contentType(name), int64(len(body)), bytes.NewReader(body))
}
