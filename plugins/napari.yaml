name: napari-labeltool
display_name: labeltool
categories: [Annotation]
contributions:
  commands:
    - id: napari-labeltool.dock
      title: Label hands
      python_name: napari_labeltool.dock:Dock
    - id: napari-labeltool.read
      title: Open a labeltool project
      python_name: napari_labeltool.contributions:get_reader
    - id: napari-labeltool.write
      title: Export hand poses
      python_name: napari_labeltool.contributions:write_poses
    - id: napari-labeltool.sample
      title: Make the demo project
      python_name: napari_labeltool.contributions:make_sample_data
  widgets:
    - command: napari-labeltool.dock
      display_name: Label hands
  readers:
    - command: napari-labeltool.read
      accepts_directories: true
      filename_patterns: ["*labeltool.json"]
  writers:
    - command: napari-labeltool.write
      display_name: Hand poses
      layer_types: ["image*", "points*", "vectors*"]
      filename_extensions: [".csv", ".npz"]
  sample_data:
    - command: napari-labeltool.sample
      key: demo
      display_name: A hand seen by two depth cameras
