package checkpoint

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"

	"drayman/internal/core/client"
	"drayman/internal/core/launch"
)

// DeclinedError is the status with which a worker declined an Exchange.
type DeclinedError int

func (e DeclinedError) Error() string { return fmt.Sprintf("the worker answered %d", int(e)) }

// Exchange posts an internal JSON request to a worker and decodes the reply. Any status but 200, or a reply that does
// not decode, gives a DeclinedError.
func Exchange(ctx context.Context, e launch.Endpoint, path string, request, reply any) error {
	body, err := json.Marshal(request)
	if err != nil {
		// Only a caller's own JSON can fail here, and that is no fault of the worker's.
		return DeclinedError(http.StatusBadRequest)
	}
	worker := client.For(e)
	post, err := worker.NewRequest(ctx, http.MethodPost, path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	post.Header.Set("Content-Type", "application/json")
	resp, err := worker.Do(post)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	body, err = io.ReadAll(resp.Body)
	if err != nil {
		return err
	}
	if resp.StatusCode != http.StatusOK || json.Unmarshal(body, reply) != nil {
		return DeclinedError(resp.StatusCode)
	}
	return nil
}
