// A stand-in for hipRTC that hands its work to the stand-in compiler at COMPILER. Like the real
// one, it kills its process when it does not know the architecture.

#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <iterator>
#include <string>

struct Program { std::string source, code; };

extern "C" {

int hiprtcVersion(int* major, int* minor) { return *major = 9, *minor = 0; }

int hiprtcCreateProgram(Program** program, const char* source, const char*, int, void*, void*) {
  return *program = new Program{source}, 0;
}

int hiprtcCompileProgram(Program* program, int count, const char** options) {
  char name[] = "/tmp/standin_source_XXXXXX";
  close(mkstemp(name));
  const std::string path = name;
  std::ofstream(path) << program->source;
  std::string command = "'" COMPILER "'";
  for (int i = 0; i < count; ++i) command += std::string(" ") + options[i];
  const int status = system((command + " " + path + " -o " + path + ".so").c_str());
  std::ifstream code(path + ".so", std::ios::binary);
  program->code.assign(std::istreambuf_iterator<char>(code), {});
  unlink(name);
  unlink((path + ".so").c_str());
  if (status) abort();
  return 0;
}

int hiprtcGetProgramLogSize(Program*, size_t* size) { return *size = 0; }
int hiprtcGetCodeSize(Program* program, size_t* size) { return *size = program->code.size(), 0; }
int hiprtcGetCode(Program* program, char* code) {
  return program->code.copy(code, std::string::npos), 0;
}

}  // extern "C"
