package termchat

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"drayman/internal/core/chat"
	"drayman/internal/sys/atomicfile"
)

const (
	// historyLength is how many messages a later chat can bring back.
	historyLength = 1000
	// largestSaved is the size of the longest message that is saved. A longer one is a pasted document.
	largestSaved = 16 << 10
)

// history is the line editor's list of earlier messages. Its file has one JSON string on each line, and only its
// owner can read it. Several chats can add to it at once.
type history struct {
	path     string
	messages []string
	unsaved  bool // new messages are kept only for this chat
}

// openHistory reads what it can. A chat works without its history, and a file that cannot be written is reported then.
func openHistory(path string) *history {
	h := &history{path: path}
	data, _ := os.ReadFile(path)
	for line := range bytes.Lines(data) {
		var message string
		if json.Unmarshal(line, &message) == nil {
			h.messages = append(h.messages, message)
		}
	}
	if extra := len(h.messages) - historyLength; extra > 0 {
		h.messages = h.messages[extra:]
		_ = atomicfile.Write(path, encodeHistory(h.messages...), 0o600) // the next chat tries again
	}
	return h
}

func encodeHistory(messages ...string) (data []byte) {
	for _, message := range messages {
		data = append(append(data, chat.Marshal(message)...), '\n')
	}
	return data
}

// Write adds a message, and returns how many there are.
func (h *history) Write(message string) (int, error) {
	h.messages = append(h.messages, message)
	if h.unsaved || len(message) > largestSaved {
		return h.Len(), nil
	}
	if err := h.save(message); err != nil {
		h.unsaved = true
		return h.Len(), fmt.Errorf("the history is not saved: %w", err)
	}
	return h.Len(), nil
}

func (h *history) save(message string) error {
	if err := os.MkdirAll(filepath.Dir(h.path), 0o700); err != nil {
		return err
	}
	f, err := os.OpenFile(h.path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	_, err = f.Write(encodeHistory(message))
	return errors.Join(err, f.Close())
}

// GetLine returns a message by its position, the oldest first.
func (h *history) GetLine(i int) (string, error) {
	if i < 0 || i >= len(h.messages) {
		return "", errors.New("the history has no such message")
	}
	return h.messages[i], nil
}

// Len counts the messages.
func (h *history) Len() int { return len(h.messages) }

// Dump returns all messages.
func (h *history) Dump() any { return h.messages }
