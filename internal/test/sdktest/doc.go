// Package sdktest holds the tests that use the official OpenAI and Anthropic SDKs, which are slow to compile.
package sdktest
