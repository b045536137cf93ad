package sshdeploy

import (
	"archive/tar"
	"bytes"
	"cmp"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
)

const (
	program     = "assay"
	cudaProgram = "assay-cuda"
)

// platformOf turns uname's words into those in an archive's name.
func platformOf(system, machine string) string {
	return strings.ToLower(system) + "_" + cmp.Or(map[string]string{"x86_64": "amd64", "aarch64": "arm64"}[machine], machine)
}

// A shelf finds the programs for each platform, and reads each once. It is safe for concurrent use.
type shelf struct {
	dist string
	mu   sync.Mutex
	read map[[2]string]file
}

// take returns a program for a platform. With a dist folder every host gets the version in it.
func (s *shelf) take(platform, name string) (file, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	key := [2]string{platform, name}
	if f, found := s.read[key]; found {
		return f, nil
	}
	find := s.unpack
	if s.dist == "" {
		find = ownProgram
	}
	data, err := find(platform, name)
	if err != nil {
		return file{}, err
	}
	s.read[key] = newFile("bin/"+name, data)
	return s.read[key], nil
}

func ownProgram(platform, name string) ([]byte, error) {
	if own := runtime.GOOS + "_" + runtime.GOARCH; platform != own {
		return nil, fmt.Errorf("it is %s, and this program is for %s; give --dist the folder that make dist writes", platform, own)
	}
	found, err := os.Executable()
	if err == nil && name == cudaProgram {
		if found, err = exec.LookPath(filepath.Join(filepath.Dir(found), name)); err != nil {
			found, err = exec.LookPath(name)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("it needs %s, which is neither beside this program nor on PATH; give --dist the folder that make dist writes", name)
	}
	return os.ReadFile(found)
}

// unpack reads a program from the platform's archive, which must be as SHA256SUMS says.
func (s *shelf) unpack(platform, name string) ([]byte, error) {
	entries, err := os.ReadDir(s.dist)
	entries = slices.DeleteFunc(entries, func(e os.DirEntry) bool {
		return !strings.HasPrefix(e.Name(), "assay_") || !strings.HasSuffix(e.Name(), "_"+platform+".tar.gz")
	})
	if err != nil {
		return nil, err
	} else if len(entries) != 1 {
		return nil, fmt.Errorf("%s has %d archives named assay_VERSION_%s.tar.gz, and must have one", s.dist, len(entries), platform)
	}
	archive := filepath.Join(s.dist, entries[0].Name())
	packed, readErr := os.ReadFile(archive)
	sums, sumsErr := os.ReadFile(filepath.Join(s.dist, "SHA256SUMS"))
	if err := cmp.Or(readErr, sumsErr); err != nil {
		return nil, err
	} else if !bytes.Contains(sums, []byte(newFile("", packed).digest+"  "+entries[0].Name())) {
		return nil, fmt.Errorf("%s is not as SHA256SUMS says; fetch or build both again", archive)
	}
	unzipped, err := gzip.NewReader(bytes.NewReader(packed))
	for files := tar.NewReader(unzipped); err == nil; {
		var header *tar.Header
		if header, err = files.Next(); err == nil && header.Typeflag == tar.TypeReg && path.Base(header.Name) == name && strings.Count(header.Name, "/") == 1 {
			return io.ReadAll(files)
		}
	}
	if errors.Is(err, io.EOF) {
		return nil, fmt.Errorf("%s has no %s; only that for linux_amd64 has the program for CUDA", archive, name)
	}
	return nil, fmt.Errorf("%s: %w", archive, err)
}
