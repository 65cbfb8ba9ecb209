package hub

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"drayman/internal/model/download"
)

// Failures that callers may tell apart with errors.Is.
var (
	// ErrUnreachable means that the hub did not answer or had a server error, or that the client is offline.
	ErrUnreachable = download.ErrUnreachable
	ErrNotFound    = errors.New("not found")
	ErrDenied      = errors.New("access denied") // gated, or a token that was refused
	ErrRateLimited = errors.New("rate limited")
	// ErrGated is the ErrDenied of which the hub says that the repository is gated.
	ErrGated = fmt.Errorf("%w: the repository is gated", ErrDenied)
)

var (
	errOffline = fmt.Errorf("%w the hub: HF_HUB_OFFLINE is set", ErrUnreachable)
	errNotAHub = fmt.Errorf("%w the hub: something else answered in its place", ErrUnreachable)
)

// explain adds the source and the next step to err.
func (c *Client) explain(err error) error {
	status, refused := errors.AsType[*download.StatusError](err)
	switch {
	case err == nil:
		return nil
	case refused:
		err = c.refusal(status, err)
	case errors.Is(err, errOffline):
		err = fmt.Errorf("%w; unset it, or name a local file", err)
	case errors.Is(err, ErrUnreachable):
		err = fmt.Errorf("%w; check the network and any proxy or mirror, or name a local file", err)
	}
	if c.src.Repo == "" {
		return fmt.Errorf("search of %s: %w", c.src.Hub, err)
	}
	return fmt.Errorf("%s: %w", c.src, err)
}

func (c *Client) refusal(status *download.StatusError, err error) error {
	token := "set " + c.tokenVar
	if c.token != "" {
		token = "check that the token (" + c.tokenVar + ") is valid and may read it"
	}
	hubMessage := c.hubMessage(status)
	err = fmt.Errorf("%w%s", err, hubMessage)
	switch code := status.Header.Get("X-Error-Code"); {
	case c.src.Repo == "" && !status.Temporary():
		return fmt.Errorf("%w; check the search's terms and any token in %s. A mirror may serve no searches: list the models instead", err, c.tokenVar)
	case code == "GatedRepo":
		return fmt.Errorf("%w%s; accept its terms at https://huggingface.co/%s, then %s", ErrGated, hubMessage, c.src.Repo, token)
	case code == "RevisionNotFound":
		return fmt.Errorf("revision %q %w; name a branch, tag or commit of the repository", c.revision(), ErrNotFound)
	case code == "EntryNotFound":
		return fmt.Errorf("file %w: %w", ErrNotFound, err)
	case code == "RepoNotFound", status.Status == http.StatusNotFound,
		// Hugging Face does not tell strangers whether a repository is missing or private.
		status.Status == http.StatusUnauthorized && c.token == "":
		what := "repository"
		if c.src.Revision != "" && code == "" {
			what += " or revision"
		}
		return fmt.Errorf("%s %w (%w); check the spelling, or if it is private, %s", what, ErrNotFound, err, token)
	case status.Status == http.StatusUnauthorized, status.Status == http.StatusForbidden:
		return fmt.Errorf("%w (%w); if the repository is private or gated, %s", ErrDenied, err, token)
	case status.Status == http.StatusTooManyRequests && c.token == "":
		return fmt.Errorf("%w: %w; setting %s raises the limit", ErrRateLimited, err, c.tokenVar)
	case status.Status == http.StatusTooManyRequests:
		return fmt.Errorf("%w: %w", ErrRateLimited, err)
	case status.Temporary():
		return fmt.Errorf("%w the hub: %w", ErrUnreachable, err)
	}
	return err
}

// hubMessage returns the hub's own error message, quoted. Only that message distinguishes a pending access request, a token
// without a permission, and a disabled repository.
func (c *Client) hubMessage(status *download.StatusError) string {
	var body struct{ Message loose }
	_ = json.Unmarshal(status.Body, &body) // ModelScope's place for it
	text := cmp.Or(status.Header.Get("X-Error-Message"), string(body.Message))
	// Without a token, Hugging Face answers a mistyped name with a misleading message about a wrong password.
	if text == "" || status.Status == http.StatusUnauthorized && c.token == "" {
		return ""
	}
	if c.token != "" {
		text = strings.ReplaceAll(text, c.token, "[token]")
	}
	return fmt.Sprintf(" (it says %.300q)", text)
}
