package weir

import (
	"maps"
	"regexp"

	"weir/internal/textfile"
)

// Source is where a gateway reads its configuration, at the start and at each reload.
type Source struct {
	// Path is a TOML file, or is empty for the defaults.
	Path string
	// Adjust, unless it is nil, changes what has been read, as command-line flags do.
	Adjust func(*Config)
}

func fixed(config Config) Source { return Source{Adjust: func(c *Config) { *c = config }} }

// Read returns the configuration, without checking what it says.
func (s Source) Read() (*ConfigFile, error) { return s.parse(nil) }

// GuessDataDir returns the data folder that a file with a mistake seems to name.
func GuessDataDir(path string) string {
	text, _ := textfile.Read(path) // or it names none
	file, err := parseConfig(path, append([]byte("[storage]\n"), regexp.MustCompile(`(?m)^\s*dir\s*=.*`).Find(text)...))
	if err != nil {
		return ""
	}
	dir, _ := file.DataDir() // or there is no guess
	return dir
}

// parse is Read, with this text in place of the file's unless it is nil.
func (s Source) parse(text []byte) (file *ConfigFile, err error) {
	if text == nil && s.Path != "" {
		if text, err = textfile.Read(s.Path); err != nil {
			return nil, err
		}
	}
	if file, err = parseConfig(s.Path, text); err == nil && s.Adjust != nil {
		s.Adjust(&file.Config)
	}
	return file, err
}

// plan reads the source, or an earlier state of it, for a gateway that may be
// running another plan. Even with an error it says which files it tried.
func (s Source) plan(earlier *snapshot, running *plan) (*plan, error) {
	p := newPlan()
	var text []byte
	if earlier != nil {
		text = append([]byte{}, earlier.Text...)
		maps.Copy(p.files, earlier.Files)
	}
	if s.Path != "" {
		p.stamps[s.Path] = stampOf(s.Path)
	}
	file, err := s.parse(text)
	if err != nil {
		return p, err
	}
	if running != nil {
		was := running.config
		file.Log, file.Resolver, file.Sockets, file.OnReload, p.clock = was.Log, was.Resolver, was.Sockets, was.OnReload, running.clock
	}
	p.fill(file)
	return p, p.err()
}
