package screen

import (
	_ "embed"
	"maps"
	"slices"
	"strconv"

	"drayman/internal/config"
	"drayman/internal/core/launch"
	"drayman/internal/text/size"
	"drayman/internal/text/textfile"
)

//go:embed tables.yaml
var builtin []byte

const (
	tablesVersion = 1
	maxTables     = size.MiB
)

type keys = map[string]func(config.Value)

// LoadTables returns the built-in tables, extended by each of the files in turn.
func LoadTables(paths ...string) (*Tables, error) {
	t := &Tables{frameworks: map[string]framework{}, cards: map[string]card{}}
	if err := t.extend("the built-in tables", builtin); err != nil {
		return nil, err
	}
	for _, path := range paths {
		text, err := textfile.Read(path, maxTables)
		if err == nil {
			err = t.extend(path, text)
		}
		if err != nil {
			return nil, err
		}
	}
	return t, nil
}

func (t *Tables) extend(name string, text []byte) error {
	file, err := config.ParseDocument(name, text)
	if err != nil {
		return err
	}
	var frameworks, cards []config.Value
	file.Read(keys{
		"version": func(v config.Value) {
			if v.Number(1, 1<<30) > tablesVersion {
				v.Fail("this drayman reads tables of version %d; upgrade it", tablesVersion)
			}
		},
		"frameworks": func(v config.Value) { frameworks = v.Entries() },
		"cards":      func(v config.Value) { cards = v.Entries() },
	}, "in a file of tables")
	for _, v := range frameworks {
		t.frameworks[fold(v.Name())] = t.frameworks[fold(v.Name())].with(readFramework(v))
	}
	for _, v := range cards {
		t.cards[fold(v.Name())] = t.cards[fold(v.Name())].with(t.readCard(v))
	}
	if err := file.Err(); err != nil {
		return err
	}
	for _, v := range frameworks {
		if f, line := t.framework(v.Name()); soundLine(v, t.frameworks, line, t.frameworks[line[len(line)-1]].like) && f.engine == "" {
			v.Fail("this framework needs `like`, or an `engine`: %s or %s", engineVLLM, launch.LlamaCpp)
		}
	}
	for _, v := range cards {
		if c, line := t.card(v.Name()); soundLine(v, t.cards, line, t.cards[line[len(line)-1]].like) && c.memory == 0 {
			v.Fail("this card needs its `memory`, such as 64GiB")
		}
	}
	return file.Err()
}

// soundLine checks that an entry's chain of `like` has no unknown name and no
// cycle. beyond is the `like` of the chain's last entry.
func soundLine[T any](v config.Value, all map[string]T, line []string, beyond string) bool {
	last := line[len(line)-1]
	_, found := all[last]
	if !found {
		v.Fail("there is no %.80q for it to be like%s", last, v.Hint(last, slices.Sorted(maps.Keys(all))))
	} else if beyond != "" {
		v.Fail("`like` leads in a circle; remove one")
	}
	return found && beyond == ""
}

func readFramework(v config.Value) framework {
	f := framework{name: v.Name()}
	v.Read(keys{
		"like":     func(v config.Value) { f.like = fold(v.Text()) },
		"overhead": func(v config.Value) { f.overhead = new(min(v.Bytes(0), size.TiB)) },
		"own_code": func(v config.Value) { f.ownCode = readAnswer(v) },
		"formats":  func(v config.Value) { f.formats = readFormats(v) },
		"engine": func(v config.Value) {
			f.engine = fold(v.Text())
			if f.engine != engineVLLM && f.engine != launch.LlamaCpp {
				v.Fail("the engine must be %s or %s, whichever is nearer in its use of memory", engineVLLM, launch.LlamaCpp)
			}
		},
		"memory_share": func(v config.Value) {
			f.share, _ = strconv.ParseFloat(v.Text(), 64)
			if !(f.share > 0 && f.share <= 1) {
				v.Fail("the share must be above 0 and at most 1, such as 0.9")
			}
		},
	}, "in a framework")
	return f
}

func (t *Tables) readCard(v config.Value) card {
	c := card{name: v.Name(), formats: map[string]formats{}}
	v.Read(keys{
		"like":   func(v config.Value) { c.like = fold(v.Text()) },
		"memory": func(v config.Value) { c.memory = min(v.Bytes(size.MiB), 1024*size.TiB) },
		"formats": func(v config.Value) {
			for _, list := range v.Entries() {
				if _, known := t.frameworks[fold(list.Name())]; !known {
					list.Fail("%.80q is not a framework%s; add it under `frameworks`", list.Name(), list.Hint(list.Name(), t.Frameworks()))
				}
				c.formats[fold(list.Name())] = readFormats(list)
			}
		},
	}, "in a card")
	return c
}

func readFormats(v config.Value) formats {
	list := formats{}
	for _, format := range v.Entries() {
		list[fold(format.Name())] = readAnswer(format)
	}
	return list
}

func readAnswer(v config.Value) Answer {
	answer, ok := map[string]Answer{"yes": Plausible, "true": Plausible, "no": No, "false": No, "unknown": Unknown}[fold(v.Text())]
	if !ok {
		v.Fail("write yes, no or unknown")
	}
	return answer
}
