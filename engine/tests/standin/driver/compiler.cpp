// Builds CUDA C into a shared object with g++, and keeps the result on disk.
#include <dlfcn.h>
#include <sys/stat.h>
#include <unistd.h>

#include "driver.h"

extern "C" __attribute__((visibility("hidden"))) const char embedded_shim[];
asm(R"(
  .pushsection .rodata
embedded_shim:
  .incbin "shim/abi.h"
  .incbin "shim/language.h"
  .incbin "shim/arithmetic.h"
  .incbin "shim/entry.h"
  .byte 0
  .popsection
)");

namespace standin {
namespace {

std::string compiler_command() {
  std::string command =
      "g++ -std=c++17 -DSAMPAN_STANDIN -O1 -w -pipe -nostdinc -fPIC -fvisibility=hidden "
      "-fno-gnu-unique -fno-exceptions -fno-math-errno -fsanitize=alignment,bounds "
      "-fno-sanitize-recover=all -Werror=return-type -x c++ ";
  return __builtin_cpu_supports("avx2") ? command + "-mavx2 -mfma -mf16c " : command;
}

std::string quoted(const std::string& path) {
  std::string word = "'";
  for (char letter : path) word += letter == '\'' ? "'\\''" : std::string(1, letter);
  return word + "'";
}

void write_file(const std::string& path, const std::string& text) {
  FILE* file = fopen(path.c_str(), "w");
  if (!file) return perror(path.c_str());
  fputs(text.c_str(), file);
  fclose(file);
}

std::string output_of(const std::string& command) {
  std::string output;
  if (FILE* pipe = popen(command.c_str(), "re")) {
    for (int letter; (letter = fgetc(pipe)) != EOF;) output += char(letter);
    pclose(pipe);
  }
  return output;
}

size_t closing_parenthesis(const std::string& text, size_t at) {
  for (int depth = 0; at < text.size(); at++) {
    depth += (text[at] == '(') - (text[at] == ')');
    if (!depth) break;
  }
  return at;
}

std::string word_before(const std::string& text, size_t at) {
  size_t end = text.find_last_not_of(" \t\n", at - 1) + 1, start = end;
  while (start && (isalnum(text[start - 1]) || text[start - 1] == '_')) start--;
  return text.substr(start, end - start);
}

// One exported `KernelEntry` for each `__global__` function of a preprocessed source.
std::string entries_for(const std::string& text) {
  std::string entries;
  for (size_t at = 0; (at = text.find("__global__", at)) != text.npos;) {
    std::string bounds = "()";
    at = text.find('(', at);
    if (word_before(text, at) == "__launch_bounds__") {
      size_t end = closing_parenthesis(text, at);
      bounds = text.substr(at, end + 1 - at);
      at = text.find('(', end);
    }
    std::string name = word_before(text, at);
    entries +=
        "extern \"C\" __attribute__((visibility(\"default\"))) const standin::KernelEntry "
        "standin_entry_" +
        name + " = standin::entry<" + name + ">" + bounds + ";\n";
  }
  return entries;
}

// The source stays beside the library, for looking up the line of a fault.
void compile(const std::string& source, const std::string& stem) {
  std::string draft = stem + "." + std::to_string(gettid());
  write_file(draft + ".cu", source);
  std::string entries =
      entries_for(output_of(compiler_command() + "-E -P " + quoted(draft + ".cu")));
  rename((draft + ".cu").c_str(), (stem + ".cu").c_str());
  write_file(draft + ".cpp", embedded_shim + ("#include \"" + stem + ".cu\"\n") + entries);
  std::string command = compiler_command() + quoted(draft + ".cpp") +
                        " -shared -nodefaultlibs -lm -lc -lgcc -o " + quoted(draft + ".so");
  if (system(command.c_str()) == 0) rename((draft + ".so").c_str(), (stem + ".so").c_str());
  remove((draft + ".cpp").c_str());
}

}  // namespace

std::string cache_path(const std::string& content) {
  const char* chosen = getenv("SAMPAN_STANDIN_CACHE");
  std::string folder = chosen ? chosen : "/tmp/sampan-standin-" + std::to_string(getuid());
  mkdir(folder.c_str(), 0700);
  // Code is loaded from here, so the folder must be ours alone.
  struct stat status;
  if (stat(folder.c_str(), &status) || status.st_uid != getuid() || status.st_mode & S_IWOTH) {
    fprintf(stderr, "stand-in: %s is not a private folder\n", folder.c_str());
    abort();
  }
  return folder + "/" + std::to_string(std::hash<std::string>{}(content));
}

void* load_compiled(const char* source) {
  std::string stem = cache_path(compiler_command() + embedded_shim + source);
  std::string library = stem + ".so";
  if (access(library.c_str(), R_OK)) compile(source, stem);
  void* handle = dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!handle) fprintf(stderr, "stand-in: %s\n", dlerror());
  return handle;
}

}  // namespace standin
