package main

import (
	"context"
	"fmt"
	"time"
)

const (
	story       = "Tell a long story about a horse that pulls a beer cart through London."
	storyTokens = 110
	cutAfter    = 30 // pieces of the story
)

// showCutIn has a chat arrive while a background job holds the model's only slot.
func (d *demo) showCutIn(ctx context.Context) error {
	if d.chat == "" {
		return nil
	}
	heading("A chat cuts in front of a background job")
	fmt.Printf("%s@background> %s\n", d.chat, story)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	pieces, failed := make(chan string, 2*storyTokens), make(chan error, 1)
	go func() {
		defer close(pieces)
		failed <- d.stream(ctx, d.chat+"@background", story, storyTokens, func(text string) { pieces <- text })
	}()
	shown := 0
	for text := range pieces {
		fmt.Print(text)
		shown++
		if shown == cutAfter {
			if err := d.cutIn(ctx); err != nil {
				return err
			}
		}
	}
	fmt.Println()
	if err := <-failed; err != nil || shown >= cutAfter {
		return err
	}
	fmt.Println("(The story ended before a chat could cut in.)")
	return nil
}

func (d *demo) cutIn(ctx context.Context) error {
	const question = "What is the capital of Italy? Answer in one sentence."
	fmt.Printf("\n\n    %s> %s\n    ", d.chat, question)
	began := time.Now()
	if err := d.stream(ctx, d.chat, question, 16, func(text string) { fmt.Print(text) }); err != nil {
		return err
	}
	fmt.Printf("\n    (answered in %.1f s; the job goes on where it stopped)\n\n", time.Since(began).Seconds())
	return nil
}
