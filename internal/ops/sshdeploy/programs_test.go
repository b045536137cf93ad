package sshdeploy

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/assay/assay/internal/testkit/jobtest"
)

func TestAHostGetsTheProgramForItsPlatform(t *testing.T) {
	dist, sums := t.TempDir(), ""
	for name, programs := range map[string][]string{
		"1_linux_amd64": {program, cudaProgram}, "1_linux_arm64": {program},
		"1_darwin_arm64": {program}, "1_darwin_amd64": {program}, "2_darwin_amd64": {program},
	} {
		files := fstest.MapFS{"a/a/assay": {Data: []byte("a completion script")}}
		for _, p := range programs {
			files["a/"+p] = &fstest.MapFile{Data: []byte(p + " " + name)}
		}
		var packed bytes.Buffer
		zipped := gzip.NewWriter(&packed)
		archive := tar.NewWriter(zipped)
		jobtest.Check(t, errors.Join(archive.AddFS(files), archive.Close(), zipped.Close()))
		sums += fmt.Sprintf("%s  assay_%s.tar.gz\n", digestOf(packed.Bytes()), name)
		if name == "1_darwin_arm64" {
			packed.WriteByte(0)
		}
		jobtest.Check(t, os.WriteFile(filepath.Join(dist, "assay_"+name+".tar.gz"), packed.Bytes(), 0o600))
	}
	jobtest.Check(t, os.WriteFile(filepath.Join(dist, "SHA256SUMS"), []byte(sums), 0o600))

	for _, c := range []struct{ dist, system, machine, name, want string }{
		{dist, "Linux", "x86_64", program, "assay 1_linux_amd64"},
		{dist, "Linux", "x86_64", cudaProgram, "assay-cuda 1_linux_amd64"},
		{dist, "Linux", "aarch64", program, "assay 1_linux_arm64"},
		{dist, "Linux", "aarch64", cudaProgram, "has no assay-cuda"},
		{dist, "Darwin", "arm64", program, "is not as SHA256SUMS says"},
		{dist, "Darwin", "x86_64", program, "has 2 archives"},
		{dist, "Linux", "riscv64", program, "has 0 archives"},
		{"", "SunOS", "i86pc", program, "give --dist"},
	} {
		cache := programCache{dist: c.dist, read: map[[2]string]file{}}
		f, err := cache.get(platformOf(c.system, c.machine), c.name)
		if !strings.Contains(fmt.Sprintf("%s %v", f.data, err), c.want) {
			t.Errorf("%+v: got %q, %v", c, f.data, err)
		}
	}
}
