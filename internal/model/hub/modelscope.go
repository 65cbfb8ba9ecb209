package hub

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
)

// modelScopeLimit is where ModelScope cuts a listing short, without saying so.
const modelScopeLimit = 3000

func (c *Client) listModelScope(ctx context.Context) (Snapshot, error) {
	var reply struct {
		Message string
		Data    struct {
			Files []struct {
				Type, Path, SHA256 string
				Revision           string // the last commit that changed it
				Size               int64
			}
			LatestCommitter struct{ ID, ShortID string }
		}
	}
	query := url.Values{"Revision": {c.revision()}, "Recursive": {"True"}}
	if _, err := c.getJSON(ctx, c.endpoint+"/api/v1/models/"+escape(c.src.Repo)+"/repo/files?"+query.Encode(), &reply); err != nil {
		return Snapshot{}, err
	}
	files, head := reply.Data.Files, reply.Data.LatestCommitter
	switch {
	case files == nil:
		return Snapshot{}, fmt.Errorf("repository or revision %w (the hub says %.200q); check the spelling", ErrNotFound, reply.Message)
	case len(files) >= modelScopeLimit:
		return Snapshot{}, fmt.Errorf("the hub lists only %d of its files; download the model and name its path", modelScopeLimit)
	}
	snap := Snapshot{Commit: hexOf(c.revision(), 40)}
	if id := hexOf(head.ID, 40); id != "" {
		snap.Commit = id
	}
	for _, f := range files {
		// The head commit's id is usually abbreviated, but appears in full on the files that it changed.
		if snap.Commit == "" && head.ShortID != "" && strings.HasPrefix(f.Revision, head.ShortID) {
			snap.Commit = hexOf(f.Revision, 40)
		}
		if f.Type == "blob" {
			snap.Files = append(snap.Files, File{Path: f.Path, Size: f.Size, SHA256: hexOf(f.SHA256, 64)})
		}
	}
	return snap, nil
}

// describeModelScope returns nothing where a mirror has the files but not this route.
func (c *Client) describeModelScope(ctx context.Context) (Info, error) {
	var reply struct{ Data entry }
	_, err := c.getJSON(ctx, c.endpoint+"/openapi/v1/models/"+escape(c.src.Repo), &reply)
	err = c.explain(err)
	if err != nil && !errors.Is(err, ErrNotFound) {
		return Info{}, err
	}
	return reply.Data.info(ModelScope), nil
}
