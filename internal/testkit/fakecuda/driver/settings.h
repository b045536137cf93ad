// A test steers the stand-in through files in the directory that STANDIN_DIR names. Each holds a
// number, and is read anew at every use.
#pragma once

#include <cstdlib>
#include <fstream>
#include <string>

static std::string settingPath(const std::string &name) {
  const char *dir = getenv("STANDIN_DIR");
  return dir ? std::string(dir) + "/" + name : "";
}

static long setting(const std::string &name, long otherwise) {
  long value;
  return std::ifstream(settingPath(name)) >> value ? value : otherwise;
}
