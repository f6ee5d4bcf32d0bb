package weir

import (
	"bytes"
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

// adjusted returns the source with one more change.
func (s Source) adjusted(more func(*Config)) Source {
	return Source{s.Path, func(c *Config) {
		if s.Adjust != nil {
			s.Adjust(c)
		}
		more(c)
	}}
}

// Read returns the configuration, without checking what it says.
func (s Source) Read() (*ConfigFile, error) {
	text, err := s.text()
	if err != nil {
		return nil, err
	}
	return s.parse(text)
}

func (s Source) text() ([]byte, error) {
	if s.Path == "" {
		return nil, nil
	}
	return textfile.Read(s.Path)
}

func (s Source) parse(text []byte) (file *ConfigFile, err error) {
	if file, err = parseConfig(s.Path, text); err == nil && s.Adjust != nil {
		s.Adjust(&file.Config)
	}
	return file, err
}

// GuessDataDir returns the data folder that a file with a mistake seems to name.
func (s Source) GuessDataDir() string {
	text, _ := s.text() // or it names none
	file, err := s.parse(append([]byte("[storage]\n"), bytes.TrimSpace(regexp.MustCompile(`(?m)^\s*dir\s*=.*`).Find(text))...))
	if err != nil {
		return ""
	}
	dir, _ := file.DataDir() // or there is no guess
	return dir
}

// plan reads the source, or an earlier state of it, for a gateway that may be
// running another plan. Even with an error it says which files it tried.
func (s Source) plan(earlier *snapshot, running *plan) (p *plan, err error) {
	if p = newPlan(); s.Path != "" {
		p.stamps[s.Path] = stampOf(s.Path)
	}
	if earlier != nil {
		p.text = earlier.Text
		maps.Copy(p.files, earlier.Files)
	} else if p.text, err = s.text(); err != nil {
		return p, err
	}
	file, err := s.parse(p.text)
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
