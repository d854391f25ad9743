foreach name : ['carving', 'decoder', 'encoder', 'encoder_batch', 'export_network', 'inference',
                'language_training', 'lazy', 'long_attention', 'perplexity', 'recurrent', 'training']
  executable(name, name + '.cc', dependencies: parton)
endforeach
if highway.found()
  executable('machine', 'machine.cc', dependencies: [highway, threads])
endif
if mpi.found()
  executable('scaling', 'scaling.cc', dependencies: parton_mpi)
endif
executable('many_cores', 'many_cores.cc', dependencies: parton)
