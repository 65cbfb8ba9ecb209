package download

import (
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strings"
)

// Range returns length bytes of a file from offset on, fewer only where the file ends, and the reply's headers.
func Range(ctx context.Context, address string, header http.Header, offset, length int64) (body []byte, reply http.Header, err error) {
	if offset < 0 || length <= 0 || length > maxPage {
		return nil, nil, fmt.Errorf("cannot read %d bytes at %d in one request", length, offset)
	}
	ranged := http.Header{"Range": {fmt.Sprintf("bytes=%d-%d", offset, offset+length-1)}}
	maps.Copy(ranged, header)
	err = retry(ctx, func() (bool, error) {
		resp, err := open(ctx, address, ranged, pageTimeout)
		if err != nil {
			return false, err
		}
		defer resp.Body.Close()
		if err := reach(resp, offset); err != nil {
			return false, err
		}
		reply = resp.Header
		body, err = io.ReadAll(io.LimitReader(resp.Body, length))
		return false, err
	})
	return body, reply, err
}

// reach advances a reply's body to offset. Some mirrors ignore Range, which is tolerated near the start of a file.
func reach(resp *http.Response, offset int64) error {
	sent := resp.Header.Get("Content-Range")
	switch {
	case strings.HasPrefix(sent, fmt.Sprintf("bytes %d-", offset)):
		return nil
	case sent != "", resp.StatusCode == http.StatusPartialContent, offset > maxPage:
		return fmt.Errorf("%s did not send the part of the file that was asked for", resp.Request.URL.Host)
	}
	_, err := io.CopyN(io.Discard, resp.Body, offset)
	return err
}
