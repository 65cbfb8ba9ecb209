package convert

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"fmt"
	"io"
	"slices"

	"github.com/tidwall/gjson"

	"drayman/internal/model/gguf"
)

// WhisperMagic begins a ggml file of whisper.cpp.
const WhisperMagic = "lmgg"

const (
	vocabFile = "vocab.json"
	// whisper.cpp derives the IDs of special tokens from the size of the vocabulary, and supports these three sizes.
	englishVocabulary, multilingualVocabulary, v3Vocabulary = 51864, 51865, 51866
)

type whisperConfig struct {
	Vocabulary int64 `json:"vocab_size"`
	Width      int64 `json:"d_model"`
	Mels       int64 `json:"num_mel_bins"`

	AudioContext     int64 `json:"max_source_positions"`
	AudioHeads       int64 `json:"encoder_attention_heads"`
	AudioLayers      int64 `json:"encoder_layers"`
	AudioFeedForward int64 `json:"encoder_ffn_dim"`

	TextContext     int64 `json:"max_target_positions"`
	TextHeads       int64 `json:"decoder_attention_heads"`
	TextLayers      int64 `json:"decoder_layers"`
	TextFeedForward int64 `json:"decoder_ffn_dim"`

	Activation   string `json:"activation_function"`
	Scaled       bool   `json:"scale_embedding"`
	Tied         bool   `json:"tie_word_embeddings"`
	Quantization any    `json:"quantization_config"`
}

func (c *config) parseWhisper(text []byte) error {
	w := &whisperConfig{Mels: 80, AudioContext: 1500, TextContext: 448, Activation: "gelu", Tied: true}
	c.whisper = w
	if err := decodeJSON("config.json", text, w); err != nil {
		return err
	}
	var odd string
	switch {
	case w.Quantization != nil:
		odd = "weights that are already quantized"
	case w.Vocabulary < englishVocabulary || w.Vocabulary > v3Vocabulary:
		odd = fmt.Sprintf("a vocabulary of %d tokens", w.Vocabulary)
	case w.Activation != "gelu":
		odd = "the activation " + w.Activation
	case w.Scaled || !w.Tied:
		odd = "scaled or untied embeddings"
	case w.AudioFeedForward != 4*w.Width || w.TextFeedForward != 4*w.Width || w.Width%gguf.Q8Block != 0:
		odd = "layers of unusual width"
	default:
		return checkBounds([]bounded{
			{"d_model", w.Width, 1 << 13}, {"num_mel_bins", w.Mels, frequencies},
			{"max_source_positions", w.AudioContext, 1 << 16}, {"max_target_positions", w.TextContext, 1 << 16},
			{"encoder_attention_heads", w.AudioHeads, w.Width}, {"decoder_attention_heads", w.TextHeads, w.Width},
			{"encoder_layers", w.AudioLayers, 512}, {"decoder_layers", w.TextLayers, 512},
		})
	}
	return fmt.Errorf("cannot convert a Whisper with %s, which whisper.cpp does not run; run its own server with `cmd:`", odd)
}

// whisper collects the tensors for whisper.cpp, which expects each tensor in one particular type.
func (m *model) whisper() error {
	c := m.cfg.whisper
	for i, in := range []int64{c.Mels, c.Width} {
		name := fmt.Sprintf("encoder.conv%d", i+1)
		_, bias := m.pair(name, name, c.Width, in, 3)
		bias.Shape = []int64{1, c.Width}
	}
	m.take("encoder.embed_positions.weight", "encoder.positional_embedding", c.AudioContext, c.Width).Type = gguf.F32
	m.take("decoder.embed_positions.weight", "decoder.positional_embedding", c.TextContext, c.Width).Type = gguf.F32
	m.take("decoder.embed_tokens.weight", "decoder.token_embedding.weight", c.Vocabulary, c.Width)
	m.whisperLayers("encoder", c.AudioLayers)
	m.whisperLayers("decoder", c.TextLayers)
	m.pair("encoder.layer_norm", "encoder.ln_post", c.Width)
	m.pair("decoder.layer_norm", "decoder.ln", c.Width)
	m.drop("proj_out.weight") // a copy of the embeddings
	tokens, err := m.whisperTokens()
	m.encode = func(w io.Writer, _ gguf.Metadata, tensors []gguf.Tensor) error {
		return writeGGML(w, c.header(m.stored, tokens), tensors)
	}
	return err
}

func (m *model) whisperLayers(side string, layers int64) {
	width := m.cfg.whisper.Width
	attention := func(from, to string) {
		m.pair(from+"_layer_norm", to+"_ln", width)
		m.pair(from+".q_proj", to+".query", width, width)
		m.take(from+".k_proj.weight", to+".key.weight", width, width)
		m.pair(from+".v_proj", to+".value", width, width)
		m.pair(from+".out_proj", to+".out", width, width)
	}
	for i := range layers {
		from, to := fmt.Sprintf("%s.layers.%d.", side, i), fmt.Sprintf("%s.blocks.%d.", side, i)
		attention(from+"self_attn", to+"attn")
		if side == "decoder" {
			attention(from+"encoder_attn", to+"cross_attn")
		}
		m.pair(from+"final_layer_norm", to+"mlp_ln", width)
		m.pair(from+"fc1", to+"mlp.0", 4*width, width)
		m.pair(from+"fc2", to+"mlp.2", width, 4*width)
	}
}

// whisperTokens returns the bytes of the tokens of text. whisper.cpp makes up the special ones after them.
func (m *model) whisperTokens() ([][]byte, error) {
	vocab, err := readDocument(m.dir, vocabFile)
	if err == nil && !vocab.Exists() {
		vocab, err = readDocument(m.dir, "tokenizer.json")
		vocab = vocab.Get("model.vocab")
	}
	if err != nil {
		return nil, err
	}
	tokens := make([][]byte, 50256)
	if m.cfg.whisper.Vocabulary >= multilingualVocabulary {
		tokens = append(tokens, nil)
	}
	bytes := byteLevelAlphabet()
	vocab.ForEach(func(text, id gjson.Result) bool {
		if i := id.Uint(); i < uint64(len(tokens)) {
			tokens[i] = make([]byte, 0, len(text.Str))
			for _, r := range text.Str {
				tokens[i] = append(tokens[i], bytes[r])
			}
		}
		return true
	})
	if i := slices.IndexFunc(tokens, func(t []byte) bool { return t == nil }); i >= 0 {
		return nil, fmt.Errorf("the model needs a %s or tokenizer.json with Whisper's vocabulary, and token %d is missing; "+
			"copy the file from the model that this one was trained from", vocabFile, i)
	}
	return tokens, nil
}

// byteLevelAlphabet maps the letters in which GPT-2's vocabularies are written to the bytes that they stand for.
func byteLevelAlphabet() map[rune]byte {
	bytes, spare := map[rune]byte{}, rune(256)
	for b := range rune(256) {
		if b > ' ' && b <= '~' || b > 0xA0 && b != 0xAD {
			bytes[b] = byte(b)
		} else {
			bytes[spare] = byte(b)
			spare++
		}
	}
	return bytes
}

// header returns the part of the file before the tensors: sizes, mel filters and tokens.
func (c *whisperConfig) header(stored gguf.Type, tokens [][]byte) []byte {
	fileType := int64(stored.FileType())
	if stored == gguf.Q8 {
		fileType += 2000 // the version of the quantization, in thousands
	}
	b := appendInts([]byte(WhisperMagic), c.Vocabulary, c.AudioContext, c.Width, c.AudioHeads, c.AudioLayers,
		c.TextContext, c.Width, c.TextHeads, c.TextLayers, c.Mels, fileType)
	b = gguf.F32.Append(appendInts(b, c.Mels, frequencies), melFilters(int(c.Mels)))
	b = appendInts(b, int64(len(tokens)))
	for _, token := range tokens {
		b = append(appendInts(b, int64(len(token))), token...)
	}
	return b
}

func writeGGML(w io.Writer, header []byte, tensors []gguf.Tensor) error {
	buffered := bufio.NewWriterSize(w, 1<<20)
	_, _ = buffered.Write(header) // a bufio.Writer keeps its first error for Flush
	for _, t := range tensors {
		b := appendInts(nil, int64(len(t.Shape)), int64(len(t.Name)), int64(t.Type))
		_, err := buffered.Write(append(appendInts(b, t.Shape...), t.Name...))
		err = cmp.Or(err, t.Data(buffered))
		if err != nil {
			return fmt.Errorf("tensor %s: %w", t.Name, err)
		}
	}
	return buffered.Flush()
}

func appendInts(b []byte, values ...int64) []byte {
	for _, v := range values {
		b = binary.LittleEndian.AppendUint32(b, uint32(v))
	}
	return b
}
