def clean(**options):
  raise NotImplementedError
