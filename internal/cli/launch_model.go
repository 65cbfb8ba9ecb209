package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"drayman/internal/admin"
	"drayman/internal/api"
	"drayman/internal/config"
	"drayman/internal/core/launch"
	"drayman/internal/core/reason"
	"drayman/internal/text/phrase"
)

// agentModel has the agent's model served, and returns it with the class in its name.
func (e *env) agentModel(ctx context.Context, f launchFlags) (served, error) {
	name := f.model
	if name == "" {
		var err error
		name, err = e.onlyChatModel(ctx)
		if err != nil {
			return served{}, err
		}
	}
	model, err := e.serveModel(ctx, name)
	if err != nil {
		return served{}, err
	}
	bare, typedClass, _ := strings.Cut(model.Name, "@")
	if !mayChat(model.Kind) {
		return served{}, wrongUse{fmt.Errorf("%s is a model for %s, and an agent needs one that chats; name another with --model", bare, model.Kind)}
	}
	model.Name = bare + "@" + cmp.Or(f.class, typedClass, config.Batch)
	return model, checkAsAgent(ctx, model)
}

func mayChat(kind launch.Kind) bool {
	return kind == launch.Chat || kind == launch.Vision || kind == launch.Unknown
}

// onlyChatModel is the default model. With several to choose from, a guess could set a toy model to work on the user's code.
func (e *env) onlyChatModel(ctx context.Context) (string, error) {
	server, err := e.findOrStart(ctx)
	if err != nil {
		return "", err
	}
	models, err := server.Models(ctx)
	if err != nil {
		return "", err
	}
	var names []string
	for _, model := range models {
		if model.AliasOf == "" && mayChat(model.Kind) {
			names = append(names, model.ID)
		}
	}
	switch len(names) {
	case 0:
		return "", wrongUse{errors.New("the server has no chat model yet; name one to pull, as in --model hf:ORG/REPO")}
	case 1:
		return names[0], nil
	}
	return "", wrongUse{fmt.Errorf("choose a model with --model: %s", phrase.Plain(phrase.Some(names, 20)))}
}

// checkAsAgent asks for the model with the address, key and name that the agent will use.
// Agents retry a refusal for minutes, or take it for a cloud login that has expired.
func checkAsAgent(ctx context.Context, model served) error {
	server, err := admin.ConnectURL(model.Public.URL)
	if err != nil {
		return err
	}
	_, err = server.Model(ctx, model.Name)
	refusal, refused := errors.AsType[*reason.Error](err)
	switch {
	case refused && refusal.Code == reason.Unauthorized:
		return fmt.Errorf("the agent needs one of the server's `keys`; put it in $%s", api.KeyVar)
	case refused && refusal.Code == reason.BadRequest: // there is no such class
		return wrongUse{err}
	}
	return err
}

// lacksTools reports whether the server says that the model cannot call tools. It is false if the server does not answer.
func lacksTools(ctx context.Context, model served) bool {
	server, err := admin.ConnectURL(model.Public.URL)
	if err != nil {
		return false
	}
	capabilities, err := server.Capabilities(ctx, model.Name)
	return err == nil && !slices.Contains(capabilities, "tools")
}
