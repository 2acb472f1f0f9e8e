// Stands for a ROCm that was built against the CPU plug-in's own libLLVM. Only its name and its link matter.
extern "C" void LLVMShutdown();
extern "C" void amd_comgr_stand_in() { LLVMShutdown(); }
