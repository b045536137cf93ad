package modelfolder

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"

	"github.com/assay/assay/internal/data/example"
	"github.com/assay/assay/internal/data/hub"
	"github.com/assay/assay/internal/data/modelindex"
	"github.com/assay/assay/internal/engine/pretrained"
)

// IsFolder reports whether a path is a folder with a pretrained model or an adapter.
func IsFolder(path string) bool {
	for _, name := range []string{AdapterConfigFile, modelindex.ConfigFile} {
		if _, err := os.Stat(filepath.Join(path, name)); err == nil {
			return true
		}
	}
	return false
}

// Load opens a whole model or an adapter, in a folder or on the Hub, so that it can be run or merged. It also returns
// the base, which the caller must close. baseSource, unless empty, is where an adapter's base is now.
func Load(ctx context.Context, source, baseSource string, c hub.Config) (*Tuned, *Model, error) {
	files, err := hub.Open(ctx, source, c)
	if err != nil {
		return nil, nil, err
	}
	if has(ctx, files, AdapterConfigFile) {
		return loadAdapter(ctx, source, baseSource, c)
	} else if baseSource != "" {
		return nil, nil, fmt.Errorf("%s is not an adapter, so it has no base; leave out --base", source)
	}
	base, err := Open(ctx, source, c)
	if err != nil {
		return nil, nil, err
	}
	t, err := base.untuned()
	if err != nil {
		base.Close()
		return nil, nil, fmt.Errorf("%s: %w", source, err)
	}
	return t, base, nil
}

// untuned returns a whole model as it is, with no trained part.
func (m *Model) untuned() (_ *Tuned, err error) {
	t := &Tuned{Files: m.Files}
	for _, tensor := range m.Manifest.Tensors {
		if tensor.Name == "classifier.weight" && len(tensor.Shape) == 2 {
			var config struct {
				Names json.RawMessage `json:"id2label"`
			}
			_ = json.Unmarshal(m.Files[modelindex.ConfigFile], &config) // Open has parsed the file.
			t.Classes, _ = classesIn(config.Names)                      // The classes need not have names.
			t.nameClasses(tensor.Shape[0])
		}
	}
	config, err := pretrained.ParseConfig(m.Files[modelindex.ConfigFile])
	if err != nil {
		return nil, err
	} else if config.Encoder && t.Classes == nil {
		return nil, fmt.Errorf("the %s model has no head for classes; tune it on labelled rows first", config.Family)
	}
	t.Model, err = pretrained.New(m.Manifest, pretrained.Tuning{Freeze: []string{"*"}, Classes: len(t.Classes)})
	return t, err
}

// nameClasses gives the classes the names that transformers makes up, unless there are count names already.
func (t *Tuned) nameClasses(count int) {
	if len(t.Classes) != count {
		t.Classes = nil
		for i := range count {
			t.Classes = append(t.Classes, fmt.Sprint("LABEL_", i))
		}
	}
}

func loadAdapter(ctx context.Context, source, baseSource string, c hub.Config) (*Tuned, *Model, error) {
	adapter, err := OpenAdapter(ctx, source, c)
	if err != nil {
		return nil, nil, err
	}
	defer adapter.Close()
	const advice = "give the base's folder or name with --base"
	baseSource = cmp.Or(baseSource, adapter.baseSource())
	if baseSource == "" {
		return nil, nil, fmt.Errorf("the adapter %s does not say where its base is; %s", source, advice)
	}
	base, err := Open(ctx, baseSource, c)
	if err != nil {
		return nil, nil, fmt.Errorf("the base of the adapter %s: %w; if it has moved, %s", source, err, advice)
	}
	t, err := adapter.on(ctx, base)
	if err != nil {
		base.Close()
		return nil, nil, err
	}
	return t, base, nil
}

// baseSource returns the folder or the pinned name of the base that the adapter's config names, or "".
func (a *Adapter) baseSource() string {
	if a.config.Base == nil {
		return ""
	}
	_, err := os.Stat(*a.config.Base)
	if isName := err != nil && !filepath.IsAbs(*a.config.Base); isName && a.config.Revision != nil {
		return strings.TrimSuffix(*a.config.Base+"@"+*a.config.Revision, "@")
	}
	return *a.config.Base
}

// on puts the adapter on a base. It refuses a base other than the one that Assay trained the adapter on.
func (a *Adapter) on(ctx context.Context, base *Model) (_ *Tuned, err error) {
	if wanted := a.File.Metadata[baseKey]; wanted != "" && wanted != base.Index.Base.String() {
		return nil, fmt.Errorf("the adapter %s was trained on the base %.12s, and %s has other weights or another "+
			"config.json; give the right model with --base", a.files.Source, wanted, cmp.Or(base.Name, base.Folder))
	}
	t := &Tuned{Files: base.Files, Classes: a.Classes}
	t.nameClasses(a.headClasses())
	// An adapter's own tokenizer and template are those that it was trained with.
	if has(ctx, a.files, modelindex.TokenizerFile) {
		t.Files, err = example.ReadFiles(ctx, a.files)
		if err != nil {
			return nil, err
		}
		t.Files = withDefaults(t.Files, base.Files, modelindex.ConfigFile, modelindex.GenerationFile)
	}
	t.Model, err = a.Fit(base.Manifest)
	if err == nil {
		t.Weights, err = trainedIn(a.File, t.Model)
	}
	return t, err
}

// withDefaults returns a copy of files that has the named files of defaults wherever it lacks its own.
func withDefaults(files, defaults map[string][]byte, names ...string) map[string][]byte {
	files = maps.Clone(files)
	for _, name := range names {
		if data, found := defaults[name]; found && files[name] == nil {
			files[name] = data
		}
	}
	return files
}
