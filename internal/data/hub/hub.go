// Package hub finds the files of a pretrained model, in a folder or on the Hugging Face Hub.
//
// A model on the Hub is pinned to one commit when it is opened. Its files are downloaded when they are first asked for,
// checked against their checksums, and kept in the cache that Python's huggingface_hub uses. Only a client may call
// this package, since a server must never open a path or a URL that a job names.
package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/assay/assay/internal/sys/disk"
)

// ErrUnavailable marks a failure of the network or of the Hub, which trying again may cure.
var ErrUnavailable = errors.New("the Hub is unavailable")

// ErrNotCached marks a file that the cache lacks, when the Hub cannot be asked whether the model has that file. It also
// matches fs.ErrNotExist.
var ErrNotCached error = missingFile{"is not in the cache; run the command again with access to the Hub"}

// Config says whether a Model may download, and how it reports on its downloads. Either function may be nil.
type Config struct {
	// Offline has the effect of HF_HUB_OFFLINE, so that only the cache is read.
	Offline bool
	// Progress is called often with the number of bytes of a file that have been downloaded.
	Progress func(what string, done, total int64)
	// Note is called with a description of each choice that is made on the user's behalf.
	Note func(format string, args ...any)
}

// A Model is the set of files of one pretrained model.
type Model struct {
	// Source is the folder or the name that the model was opened by.
	Source string
	// Commit is the commit of the Hub that all files come from. It is empty for a folder.
	Commit string

	folder string      // the user's folder, or the commit's snapshot in the cache
	remote *repository // the place to download from, or nil if only the files in folder may be used
	listed []string    // the names of the files that remote has at Commit
}

var (
	// hubName matches OWNER/NAME or NAME, with an optional @REVISION.
	hubName = regexp.MustCompile(`^((?:\w[\w.-]*/)?\w[\w.-]*)(?:@(\w[\w./-]*))?$`)
	sha1Hex = regexp.MustCompile(`^[0-9a-f]{40}$`)
)

// Open opens the model in a folder, or else the model that has the name OWNER/NAME on the Hub. A name may end in
// @REVISION, which is a branch, a tag or a commit.
func Open(ctx context.Context, source string, c Config) (*Model, error) {
	info, err := os.Stat(source)
	if err == nil && info.IsDir() {
		return &Model{Source: source, folder: source}, nil
	} else if err == nil {
		return nil, fmt.Errorf("%s is a file; give the model's folder", source)
	}
	parts := hubName.FindStringSubmatch(source)
	if parts == nil || strings.Contains(source, "..") || strings.Contains(parts[1], "--") {
		return nil, fmt.Errorf("%s is neither a folder nor a name on the Hub, "+
			"such as HuggingFaceTB/SmolLM2-135M-Instruct", source)
	}
	r, err := newRepository(parts[1], c)
	if err != nil {
		return nil, err
	}
	revision := cmp.Or(parts[2], "main")
	if c.Offline || isOffline() {
		if m := r.cached(source, revision); m != nil {
			return m, nil
		}
		return nil, fmt.Errorf("%s is not a folder, and is not in the cache %s; unset HF_HUB_OFFLINE to download it",
			source, r.cache)
	}
	m := &Model{Source: source, remote: r}
	m.Commit, m.listed, err = r.resolve(ctx, revision)
	if cached := r.cached(source, revision); errors.Is(err, ErrUnavailable) && ctx.Err() == nil && cached != nil {
		r.note("%v; so the cached commit %.12s of %s is used", err, cached.Commit, source)
		return cached, nil
	} else if err != nil {
		return nil, fmt.Errorf("%s: %w", source, err)
	}
	m.folder = r.path("snapshots", m.Commit)
	return m, r.remember(revision, m.Commit)
}

// cached returns the model that the cache has for a revision, or nil if the cache has none.
func (r *repository) cached(source, revision string) *Model {
	commit := revision
	if text, err := os.ReadFile(r.path("refs", revision)); err == nil {
		commit = strings.TrimSpace(string(text))
	}
	if _, err := os.Stat(r.path("snapshots", commit)); err != nil || !sha1Hex.MatchString(commit) {
		return nil
	}
	return &Model{Source: source, Commit: commit, folder: r.path("snapshots", commit)}
}

// remember records in the cache which commit a branch or a tag stands for, so that the model also opens offline.
func (r *repository) remember(revision, commit string) error {
	ref := r.path("refs", revision)
	// An unchanged record is not written again, so that a complete cache may be read-only.
	if known, _ := os.ReadFile(ref); revision == commit || string(known) == commit {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(ref), 0o777); err != nil {
		return err
	}
	return disk.WriteFile(ref, []byte(commit), 0o644)
}

// Path returns the path on this machine of one of the model's files, and downloads that file first if necessary. If the
// model has no such file, the error matches fs.ErrNotExist.
func (m *Model) Path(ctx context.Context, name string) (string, error) {
	if !filepath.IsLocal(name) {
		return "", fmt.Errorf("%s names the file %q, which is outside its folder", m.Source, name)
	}
	path := filepath.Join(m.folder, name)
	_, err := os.Stat(path)
	switch {
	case !errors.Is(err, fs.ErrNotExist):
		return path, err
	case !slices.Contains(m.listed, name):
		return "", m.missing(name)
	}
	if err := m.remote.download(ctx, m.Commit, name, path); err != nil {
		return "", fmt.Errorf("%s of %s: %w", name, m.Source, err)
	}
	return path, nil
}

// missing returns the error for a file that is neither in the model's folder nor known to be on the Hub.
func (m *Model) missing(name string) error {
	// Python marks the files that a commit lacks in the same way.
	marker := filepath.Join(m.folder, "..", "..", ".no_exist", m.Commit, name)
	if m.remote != nil {
		// The marker only helps later runs without the Hub, so a read-only cache may go without it.
		_ = os.MkdirAll(filepath.Dir(marker), 0o777)
		_ = os.WriteFile(marker, nil, 0o666)
	} else if _, err := os.Stat(marker); m.Commit != "" && err != nil {
		return fmt.Errorf("%s of %s %w", name, m.Source, ErrNotCached)
	}
	return missingFile{fmt.Sprintf("%s has no %s", m.Source, name)}
}

// A missingFile is the error for a file that a model does not have.
type missingFile struct{ message string }

func (e missingFile) Error() string { return e.message }
func (missingFile) Unwrap() error   { return fs.ErrNotExist }
